"""No command loses a file of the user's, or ends in a traceback over where its output goes."""

import bz2
import gzip
import json
import os
import stat
import subprocess
import sys

import pytest

from tests import support
from tfmetal_compat import cli
from tfmetal_compat.report import output

pytestmark = pytest.mark.no_tensorflow
ERROR = b"NOT_FOUND: could not find registered platform with id: 0x1\n"


@pytest.fixture(autouse=True)
def folder_with_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.log").write_bytes(ERROR)


def explain(*options, log="train.log"):
    return cli.main(["doctor", "--explain", log, *options])


def in_a_shell(line):
    command = ["sh", "-c", f'"$0" -m tfmetal_compat {line}', sys.executable]
    env = {**support.plain(), "PYTHONUNBUFFERED": ""}
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.keras", b"PK\3\4\0\0"),
        ("weights", b"\x89HDF\r\n\x1a\n\0"),
        ("weights.json", b"\x93NUMPY\1\0"),
        ("model.json", b'{"class_name": "Sequential"}'),
        ("table.json", b'\xef\xbb\xbf{"schema": {"fields": []}}'),
        ("rows.json", b"[\n [1, 2]]"),
        ("boxes.xml", b"<annotation></annotation>"),
        ("data.csv", b"a,b\n1,2\n"),
        ("train.py", b"import keras\n"),
    ],
)
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_a_users_file_is_never_replaced(tmp_path, capsys, name, content, link):
    (tmp_path / name).write_bytes(content)
    if link:
        link(name, "report.json")
    if link is os.link and not name.endswith((".json", ".xml", ".keras")):
        explain("--json", "report.json")  # Only the second name can be lost.
    else:
        assert explain("--json", "report.json" if link else name) == 2
        printed = capsys.readouterr()
        assert not printed.out and "no earlier report" in printed.err
    assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize(
    "words",
    [
        "doctor --explain input.json --markdown link.json",
        "parity-check input.json --json link.json",
        "parity-check m.keras --data input.json --junit ./input.json",
        "parity-check m.keras --labels input.json --html link.json",
        "bench m.keras --labels link.json --json input.json",
        "bench m.keras --custom-objects input.json --json input.json",
    ],
)
def test_an_input_is_never_replaced_even_if_it_looks_like_a_report(tmp_path, capsys, words):
    (tmp_path / "input.json").write_text('{"schema": 1}')
    os.symlink("input.json", "link.json")
    assert cli.main(words.split()) == 2
    assert "is an input of this command" in capsys.readouterr().err
    assert (tmp_path / "input.json").read_text() == '{"schema": 1}'


def test_empty_files_and_earlier_reports_are_replaced_and_keep_their_mode(tmp_path):
    report = tmp_path / "report"
    report.touch()
    report.chmod(0o640)
    for option, start in [("--json", "{"), ("--markdown", "###"), ("--json", "{")]:
        assert explain(option, "report") == 1
        assert report.read_text().startswith(start)
        assert stat.S_IMODE(report.stat().st_mode) == 0o640


def test_a_reproduction_replaces_an_earlier_one_but_not_a_users_script(tmp_path):
    (tmp_path / "exp.py").write_text("mine")
    for number in range(2):
        text = f"# Written by tfmetal-compat. {number}"
        assert output.write_reproduction(tmp_path, "exp", text).name == "exp_2.py"
        assert (tmp_path / "exp_2.py").read_text() == text
    assert (tmp_path / "exp.py").read_text() == "mine"


def test_dev_stdout_appends(tmp_path):
    (tmp_path / "all.txt").write_text("earlier\n")
    in_a_shell("doctor --explain train.log --json /dev/stdout >> all.txt")
    text = (tmp_path / "all.txt").read_text()
    assert text.startswith("earlier\nxla")
    assert json.loads(text[text.index("{\n") :])["checks"]


def test_a_tilde_is_read_as_a_shell_reads_it(tmp_path, capsys):
    os.rename("train.log", "~train.log")
    assert explain("--json", "~report.json", log="~train.log") == 1
    assert (tmp_path / "~report.json").exists()
    assert explain("--json", "~no-such-user/r.json", log="~train.log") == 2
    assert "no user 'no-such-user'" in capsys.readouterr().err
    assert explain(log="~no-such-user/train.log") == 2


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
@pytest.mark.parametrize(
    "line",
    [
        "doctor --quick > /dev/full",
        "doctor --explain train.log > /dev/full",
        "doctor --explain train.log --json - > /dev/full",
        "doctor --explain train.log --markdown >&-",
        "doctor --explain train.log --json /dev/stdout >&-",
        "--version > /dev/full",
    ],
)
def test_a_full_or_closed_output_is_one_line(line):
    result = in_a_shell(line)
    assert result.returncode == 2
    assert result.stderr.startswith("tfmetal-compat: Cannot write")
    assert result.stderr.count("\n") == 1


def test_with_every_stream_closed_a_report_is_still_written(tmp_path):
    assert in_a_shell("doctor --explain train.log --json r.json <&- >&- 2>&-").returncode == 1
    assert json.loads((tmp_path / "r.json").read_text())["checks"]


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (gzip.compress(ERROR), 1, "no XLA compiler"),
        (gzip.compress(ERROR)[:-9], 2, "damaged gzip"),
        (bz2.compress(ERROR), 2, "Unpack it first"),
        (gzip.compress(b"\0" * 2**20) * 300 + gzip.compress(ERROR), 1, "no XLA compiler"),
        (gzip.compress(b"\0" * 2**20) * 40, 2, "were searched"),
    ],
    ids=["gzip", "cut short", "bzip2", "long", "long, and no error at its ends"],
)
def test_packed_and_long_logs(tmp_path, capsys, data, code, words):
    (tmp_path / "train.log").write_bytes(data)
    assert explain() == code
    assert words in "".join(capsys.readouterr())


def test_a_log_without_an_end_is_refused(capsys):
    assert explain(log="/dev/zero") == 2
    assert "longer than 1 GB" in capsys.readouterr().err
