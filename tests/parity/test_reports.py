import html
import io
import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from rich.console import Console

from tfmetal_compat.parity.results import Culprit, Element, Report, Result
from tfmetal_compat.report import output, parity_html, parity_junit, parity_terminal
from tfmetal_compat.report.sections import Section

pytestmark = pytest.mark.no_tensorflow

AWKWARD = '<script>document.write("]]>&")</script>[red]\x1b[2J'
WORST = Element("output 0", (1, 2), float("nan"), 0.5, 0.5, 1e-6)


def report_with(names, **fields):
    results = [
        Result("Abs/small", ("Abs",), "pass", "eager", "float16", excess=0.0),
        Result("Sin/small", ("Sin",), "cpu", "eager", "float32"),
    ]
    culprits = []
    for name in names:
        failure = {"message": f"{name} is wrong", "worst": WORST}
        results.append(
            Result(
                f"{name}/x", (name,), "mismatch", "graph", "float32", excess=float("inf"), **failure
            )
        )
        when = "eagerly and in a graph; float32, float16, bfloat16; 111 to 67,591 elements"
        culprits.append(
            Culprit((name,), "mismatch", when, cases=[f"{name}/x"], reproduction=name, **failure)
        )
    facts = {"tensorflow": "2.18.1", "simulated_faults": ["noise"]}
    return Report(results, culprits, facts, **fields)


def on_screen(report):
    stream = io.StringIO()
    parity_terminal.show(
        report, Console(file=stream, width=80, force_terminal=True, color_system=None)
    )
    return stream.getvalue()


@pytest.mark.parametrize("count", [0, 1, 3, 4, 20])
def test_the_summary_fits_one_screen_and_names_every_culprit(count):
    names = [f"Wrong{number}Op" for number in range(count)]
    text = on_screen(report_with(names))
    assert sum(-(-max(len(line), 1) // 80) for line in text.splitlines()) <= 24
    assert all(name in text for name in names)
    assert "SIMULATED" in text


def test_text_stays_text_in_every_view():
    report = report_with([AWKWARD], subject=AWKWARD)
    assert "[red]\\x1b[2J" in on_screen(report)
    failure = ElementTree.fromstring(parity_junit.render(report)).find(".//failure")
    assert failure.get("message").startswith('<script>document.write("]]>&")')
    assert "<script" not in parity_html.render(report, [Section(AWKWARD, [AWKWARD])])


def test_json_is_strict_even_with_nan(capsys):
    output.write_json("-", report_with(["Exp"]).to_dict())
    report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert report["culprits"][0]["worst"]["device"] == "nan"


def test_junit_counts_and_never_passes_an_unfinished_check():
    def counts(report):
        root = ElementTree.fromstring(parity_junit.render(report))
        return [int(root.get(name)) for name in ("tests", "failures", "errors", "skipped")]

    assert counts(report_with(["Exp"])) == [3, 1, 0, 1]
    assert counts(report_with([], interrupted=True)) == [3, 0, 1, 1]


def test_a_check_that_never_reached_the_device_is_no_pass():
    fell_back = [Result("Sin/small", ("Sin",), "cpu")]
    assert Report(fell_back).exit_code == 3
    assert Report(fell_back, with_fixes=True).exit_code == 0


# Runs inside the browser, and leaves what it measured in the page's title.
MEASURE = """<script>
const wrong = document.querySelector("td.bad"), all = s => [...document.querySelectorAll(s)];
document.title = JSON.stringify({
  overflows: document.documentElement.scrollWidth > innerWidth,
  plots: all("svg").filter(e => e.getBoundingClientRect().height > 20).length,
  wrong: [wrong.parentNode.cells[0].textContent, wrong.cellIndex],
  colour: getComputedStyle(wrong).backgroundColor,
  scripts: document.scripts.length,
  loaded: performance.getEntriesByType("resource").length,
})</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(tmp_path):
    page = parity_html.render(report_with([AWKWARD[:-4], "Exp"]))
    path = tmp_path / "report.html"
    path.write_text(page.replace("default-src 'none';", "") + MEASURE)
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
    --disable-background-networking --disable-component-update --window-size=800,900""".split()  # noqa: SIM905
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run(["chromium", *flags, path.as_uri()], capture_output=True, timeout=120)
    title = done.stdout.decode().partition("<title>")[2].partition("</title>")[0]
    assert json.loads(html.unescape(title)) == {
        "overflows": False,
        "plots": 2,
        "wrong": [AWKWARD[:-4], 1],
        "colour": "rgb(198, 40, 40)",
        "scripts": 1,
        "loaded": 0,
    }
