"""A parity report as one page that loads nothing and runs no script."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tfmetal_compat.parity.results import STATUSES, Culprit, Report, Result
from tfmetal_compat.report import parity_plots
from tfmetal_compat.report import parity_text as words
from tfmetal_compat.report.parity_plots import escape
from tfmetal_compat.report.sections import Section

_DTYPES = ("float32", "float16", "bfloat16")
_MARKS = {
    "crash": ("bad", "abort"),
    "timeout": ("bad", "hang"),
    "error": ("bad", "error"),
    "mismatch": ("bad", "wrong"),
    "pass": ("good", "&#10003;"),
    "cpu": ("muted", "CPU"),
    "unsupported": ("muted", "n/a"),
}
_ROWS_IN_ONE_TABLE = 24
_CASES_LISTED = 40
_SIMULATED = "Simulated. These results come from a simulator, and say nothing about any real GPU."


def render(report: Report, sections: Sequence[Section] = ()) -> str:
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(words.heading(report))}</title>
</head>
<body>
{fragment(report, sections)}
</body>
</html>
"""


def fragment(report: Report, sections: Sequence[Section] = ()) -> str:
    """The page's content with its styles, which also suits a notebook."""
    style = Path(__file__).with_name("parity.css").read_text(encoding="utf-8")
    parts = [
        f"<h1>{escape(words.heading(report))}</h1>",
        _paragraph(words.setting(report), "muted"),
        _paragraph(_SIMULATED if report.simulated or report.emulated else "", "banner"),
        _paragraph(words.verdict(report), f"verdict {'good' if report.ok else 'bad'}"),
        _paragraph(words.tally(report)),
        _paragraph(words.advice(report)),
        _paragraph(words.last_word(report)),
        *map(_card, words.grouped(report.culprits)),
        *map(_section, [*sections, *_overview(report)]),
    ]
    body = "\n".join(filter(None, parts))
    return f'<style>\n{style}</style>\n<main class="parity">\n{body}\n</main>'


def _overview(report: Report) -> list[Section]:
    sections = []
    measured = [result for result in report.results if result.excess is not None]
    of_ops = all(result.layer is None for result in report.results)  # A model brings its own plot.
    if measured and of_ops:
        about = "Each case's largest error, over what rounding and the CPU's own error allow."
        plots = parity_plots.histogram(measured) + parity_plots.worst_ops(measured)
        sections.append(Section("Errors", [about], plots))
    if report.results and of_ops:
        about = "An op that ran on the CPU, or could not run (n/a), has not passed."
        sections.append(Section("Ops by dtype", [about], _grid(report)))
    if report.uncovered:
        sections.append(Section("Kernels that no case reaches", [", ".join(report.uncovered)]))
    facts = [f"{name}: {value}" for name, value in report.environment.items() if value is not None]
    return [*sections, Section("Environment", [*facts, f"seed: {report.seed}"])]


def _section(section: Section) -> str:
    lines = "".join(map(_paragraph, section.lines))
    return f"<section><h2>{escape(section.title)}</h2>{lines}{section.html}</section>"


def _card(group: Sequence[Culprit]) -> str:
    culprit, cases = group[0], [case for each in group for case in each.cases]
    facts = {"Fault": culprit.message or words.STATUS_WORDS[culprit.status]}
    facts["When"] = "; ".join([*words.places([culprit]), culprit.condition])
    if culprit.worst:
        worst = culprit.worst
        reference = f"reference {words.number(worst.reference)}, allowed error {worst.allowed:.2g}"
        facts["Worst"] = f"{words.element(worst)} ({reference})"
    facts["Cure"] = words.cure(culprit)
    rows = "".join(
        f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in facts.items() if text
    )
    listed = cases[:_CASES_LISTED] + ["..."] * (len(cases) > _CASES_LISTED)
    folded = {
        f"It explains {words.count_of(len(cases), 'failed case')}": "\n".join(listed),
        "A script that reproduces it": culprit.reproduction,
    }
    details = "".join(
        f"<details><summary>{summary}</summary><pre>{escape(text)}</pre></details>"
        for summary, text in folded.items()
        if text
    )
    return f"<article><h3>{escape(words.title(group))}</h3><dl>{rows}</dl>{details}</article>"


def _grid(report: Report) -> str:
    """A failure stands in its culprit's row, so that no bystander is marked."""
    causes = {case: culprit.name for culprit in report.culprits for case in culprit.cases}
    cells: dict[str, dict[str, list[Result]]] = {}
    for result in report.results:
        name = causes.get(result.case) or " + ".join(result.ops)
        dtype = result.dtype if result.dtype in _DTYPES else "other"
        cells.setdefault(name, {}).setdefault(dtype, []).append(result)
    columns = [
        dtype for dtype in (*_DTYPES, "other") if any(dtype in row for row in cells.values())
    ]
    wrong = set(causes.values())
    rows = [
        f'<tr><th scope="row">{escape(name)}</th>'
        f"{''.join(_cell(cells[name].get(dtype, [])) for dtype in columns)}</tr>"
        for name in sorted(cells, key=lambda name: (name not in wrong, " + " in name, name))
    ]
    head = "".join(f'<th scope="col">{name}</th>' for name in ("op", *columns))
    half = len(rows) if len(rows) <= _ROWS_IN_ONE_TABLE else -(-len(rows) // 2)
    tables = (
        f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(part)}</tbody></table>"
        for part in (rows[:half], rows[half:])
        if part
    )
    return f'<div class="grids">{"".join(tables)}</div>'


def _cell(results: list[Result]) -> str:
    statuses = [result.status for result in results]
    present = [status for status in STATUSES if status in statuses]
    if not present:
        return "<td></td>"
    kind, mark = _MARKS[present[0]]
    tip = ", ".join(f"{statuses.count(status)} {status}" for status in present)
    return f'<td class="{kind}" title="{tip}">{mark}</td>'


def _paragraph(text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<p{attribute}>{escape(text)}</p>" if text else ""
