"""`parity-check MODEL` and `bench MODEL`, as a user runs them."""

import json
import os
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from tests import support
from tests.model.support import LOST_RELU, keras, mlp
from tfmetal_compat._process import workers

NAME = '<img src=x onerror="alert(1)">[bold]&\x1b[31m'


def write_model(path):
    model = mlp(name=NAME)
    model.layers[-1].activation = keras().activations.softplus
    model.compile("sgd", "mse")
    model.save(path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("model") / "my model.keras")
    outcome = workers.call(f"{__name__}:write_model", path, timeout=300, env=support.plain())
    assert outcome.ok, outcome.output
    return path


def test_every_report_names_the_layer_as_text(model, tmp_path):
    paths = {kind: tmp_path / f"report.{kind}" for kind in ("json", "junit", "html")}
    options = [word for kind, path in paths.items() for word in (f"--{kind}", path)]
    result = support.cli("parity-check", model, "--simulate", *options, "--reproductions", tmp_path)
    assert result.returncode == 1, result.stderr
    assert "[bold]&\\x1b[31m" in result.stdout and "\x1b" not in result.stdout
    assert "Softplus (2) in out" in result.stdout and "Step 3: loss" in result.stdout

    report = json.loads(paths["json"].read_text())
    (culprit,) = report["culprits"]
    assert (culprit["layer"], culprit["ops"], culprit["cured"]) == (NAME, list(LOST_RELU), True)
    assert report["simulated"] and {"case", "ops", "status"} <= set(report["results"][0])
    assert ElementTree.parse(paths["junit"]).findall(".//failure")
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(paths["html"].read_text())
    assert "circle" in tags and "img" not in tags
    (script,) = tmp_path.glob("*.py")
    (comment,) = (line for line in script.read_text().splitlines() if "<img src=x" in line)
    assert comment.startswith("# ") and "\x1b" not in script.read_text()


def test_fix_records_the_op_and_checks_again(model, tmp_path):
    cache = tmp_path / "cache"
    env = support.simulated(["scale:ReluGrad", "scale:Square"], TFMETAL_COMPAT_CACHE=str(cache))
    result = support.cli("parity-check", model, "--quick", "--fix", "--json", "-", env=env)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["with_fixes"] and not report["culprits"]
    assert ["Square"] in [entry["ops"] for entry in report["recorded"]]


@pytest.mark.parametrize(
    ("fault", "status"),
    [("abort:Relu", "crash"), pytest.param("hang:ReluGrad", "timeout", marks=pytest.mark.slow)],
)
def test_a_crash_or_a_hang_is_a_finding(model, fault, status):
    options = ["--simulate", "--faults", fault, "--timeout", "5", "--quick", "--json", "-"]
    result = support.cli("parity-check", model, *options)
    assert result.returncode == 1, result.stderr
    report = json.loads(result.stdout)
    found = [(c["layer"], c["ops"], c["status"]) for c in report["culprits"]]
    assert found == [(NAME, [fault.partition(":")[2]], status)]
    assert report["counts"]["pass"]


@pytest.mark.parametrize("command", ["parity-check", "bench"])
def test_bad_input_exits_2_with_one_line(command, tmp_path):
    result = support.cli(command, tmp_path / "missing.keras")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1 and "missing.keras does not exist" in result.stderr


def test_bad_input_that_only_the_model_can_tell(model):
    result = support.cli("parity-check", model, "--simulate", "--input-shape", "5")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "(5,) does not fit" in result.stderr


def test_bench_does_not_pass_the_simulator_off_as_a_gpu(model):
    options = ["--batch-sizes", "2,8", "--seconds", "0", "--json", "-"]
    env = support.simulated(TFMETAL_COMPAT_ROUTE="stock")  # Our kernels would serve Softplus.
    result = support.cli("bench", model, *options, env=env)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    rows = [(row["task"], row["batch_size"]) for row in report["results"]]
    assert rows == [("train", 2), ("train", 8), ("predict", 2), ("predict", 8)]
    for row in report["results"]:
        assert set(row["timings"]) == {"cpu", "simulator"} and row["speedup"] is None
        assert all(0 < t["low"] <= t["median"] <= t["high"] for t in row["timings"].values())
    assert report["simulated"] and "No advice" in result.stderr
    assert "Softplus" in [fallback["op"] for fallback in report["fallbacks"]]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["parity-check", "bench"])
def test_no_gpu_exits_3(model, command):
    if os.uname().sysname == "Darwin":
        pytest.skip("A Mac may have a GPU.")
    result = support.cli(command, model)
    assert result.returncode == 3 and "--simulate" in result.stderr
