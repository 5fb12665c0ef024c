"""The command's options and views."""

import json
import shlex
import subprocess

import pytest

from tests import support
from tests.doctor import folders
from tfmetal_compat import cli
from tfmetal_compat.doctor.results import Diagnosis, Report
from tfmetal_compat.report import doctor as views

pytestmark = [pytest.mark.matrix, pytest.mark.no_tensorflow]


@pytest.fixture
def venv(tmp_path):
    site = tmp_path / "home" / "alice" / ".venv" / "lib" / "python3.11" / "site-packages"
    folders.add_tensorflow(site, "2.21.0")
    folders.add_plugin(site, "1.2.0")
    return site.parents[2]


def test_the_doctor_imports_no_framework_in_its_own_process():
    result = support.script(
        """
        import sys
        from tfmetal_compat.cli import main
        main(["doctor", "--quick", "--json", "-"])
        assert not {"tensorflow", "keras", "numpy", "torch", "jax"} & set(sys.modules)
        """
    )
    report = json.loads(result.stdout)
    assert (report["schema"], report["simulated"]) == (1, False)
    assert {tuple(check) for check in report["checks"]} == {("name", "status", "message", "remedy")}
    assert not [check for check in report["checks"] if "crashed" in check["message"]]


def test_the_remedy_stands_under_its_problem(venv, capsys):
    assert cli.main(["doctor", "--site-packages", str(venv)]) == 1
    lines = capsys.readouterr().out.splitlines()
    (at,) = (number for number, line in enumerate(lines) if line.startswith("error"))
    assert lines[at].split()[1] == "plugin-version"
    assert (
        lines[at + 1].strip() == "python -m pip install tensorflow==2.19.1 tensorflow-metal==1.2.0"
    )
    assert lines[-1] == "1 error."


def test_reports_mask_the_home_folder(venv, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(venv.parent))
    saved = tmp_path / "report.json"
    cli.main(["doctor", "--site-packages", str(venv), "--json", str(saved), "--markdown"])
    for text in (capsys.readouterr().out, saved.read_text()):
        assert "alice" not in text and "~/.venv/lib/python3.11/site-packages" in text
    assert json.loads(saved.read_text())["environment"]["tensorflow"] == "2.21.0"


def test_a_masked_remedy_still_runs(monkeypatch):
    monkeypatch.setenv("HOME", "/Users/al ice")
    paths = ["/Users/al ice/my env/python", "/Users/al ice2/x"]
    report = Report({}, {"check": Diagnosis("error", "", shlex.join(["printf", "%s\n", *paths]))})
    remedy = views.as_json(report)["checks"][0]["remedy"]
    assert "~/" in remedy
    assert subprocess.check_output(remedy, shell=True, text=True).splitlines() == paths


def test_a_users_text_stays_text_in_markdown():
    report = Report({}, {"check": Diagnosis("error", "a|b <img src=x> `c` __d__\n\x1b[2J")})
    row = views.as_markdown(report).splitlines()[-1]
    assert row == r"| check | **error** | a\|b &lt;img src=x> \`c\` \_\_d\_\_ \\x1b\[2J |"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--site-packages", "nowhere"], "'nowhere' is not a folder"),
        (["--explain", "nowhere.log"], "Cannot read 'nowhere.log'"),
        (["--explain", "/dev/null"], "is empty"),
        (["--site-packages", ".", "--simulate"], "no simulator"),
        (["--faults", "none"], "needs --simulate"),
        (["--json", "-", "--markdown"], "same place"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause, capsys):
    assert cli.main(["doctor", *arguments]) == 2
    assert cause in capsys.readouterr().err
