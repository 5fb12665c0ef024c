"""The ladder with real child processes, on a simulator that breaks each rung in turn."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests import support
from tests.simulator.helpers import faults
from tfmetal_compat._core import cache, settings
from tfmetal_compat.fixes import device_tests
from tfmetal_compat.fixes.activations import descent

SINE_FIT = support.ROOT / "tests" / "cases" / "sine_fit.py"
NOTICE = "testing activations on this GPU"
REPORT = """
import json, runpy, sys, tfmetal_compat
from tfmetal_compat.fixes.activations import descent
descent.STEP_SECONDS = float(sys.argv[2])
runpy.run_path(sys.argv[1])
print(json.dumps(tfmetal_compat.status()["fixes"]["activations"]))
"""


def untested(tmp_path, fault_names=None):
    """The simulator, with a cache that holds the builds but no verdict."""
    env = support.simulated(fault_names, **{settings.CACHE: str(tmp_path)})
    for built in (*cache.root().glob("kernels-*"), *cache.root().glob("simulator-shaders-*")):
        (tmp_path / built.name).symlink_to(built)
    return env


def report(script, env, step_seconds=descent.STEP_SECONDS):
    result = support.python("-c", REPORT, script, step_seconds, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def choose(*fault_names):
    import tensorflow  # noqa: F401

    with faults(*fault_names):
        return descent.choose(device_tests.Trial())


@pytest.mark.matrix
def test_the_sine_fit_bends_on_our_kernels(tmp_path):
    trace = tmp_path / "trace"
    env = support.plain(TFMETAL_COMPAT_SIM_TRACE=str(trace))
    result = support.cli("run", "--simulate", SINE_FIT, env=env)
    assert result.returncode == 0, result.stderr
    launches = trace.read_text().split()
    assert launches.count("TfMetalCompatReluGrad") >= 2 * 4 * 40  # Layers, batches, epochs.


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("abort", "SIGABRT"),
        pytest.param("hang", "no answer within", marks=pytest.mark.slow),
        pytest.param("error", "Metal raised an exception", marks=pytest.mark.slow),
    ],
)
def test_with_a_broken_kernel_the_sine_fit_bends_on_stock_ops(kind, reason, tmp_path):
    env = untested(tmp_path, ["fused_relu_dropped", f"{kind}:TfMetalCompat"])
    found, stderr = report(SINE_FIT, env, 20 if kind == "hang" else descent.STEP_SECONDS)
    assert found["route"] == "stock"
    assert reason in found["route_reason"]
    assert stderr.count(NOTICE) == 1
    (stored,) = tmp_path.glob("verdicts/*/activations-*.json")
    assert (json.loads(stored.read_text())["expires"] is not None) == (kind == "hang")


@pytest.mark.device
def test_a_refused_shader_and_a_useless_barrier_leave_the_last_rung(fixes_off):
    choice = choose("shader_error", "fused_past_barrier")
    assert choice.route == "no-plugin-pass"
    assert "Metal could not compile the shaders" in choice.reason
    assert "stock: wrong in Relu after MatMul (float32)" in choice.reason


@pytest.mark.device
def test_faults_of_the_plugins_own_ops_cost_no_route(fixes_off):
    choice = choose("tanh_nan", "scale:Sigmoid", "error:Conv2D", "last:MatMul", "noise")
    assert (choice.route, choice.wrong_ops) == ("kernels", ["Tanh", "Sigmoid"])


@pytest.mark.device
@pytest.mark.matrix
def test_another_plugin_gets_stock_ops(fixes_off):
    choice = choose("foreign_stream", "fused_relu_dropped", "fused_conv_dropped")
    assert (choice.route, choice.right_routes) == ("stock", ["stock"])
    assert "not Apple's" in choice.reason


@pytest.mark.device
@pytest.mark.parametrize(
    ("fault", "wrong"),
    [
        ("last:TfMetalCompatBiasSelu", "BiasSelu (bfloat16)"),
        ("large:TfMetalCompatEluGrad", "EluGrad (float32)"),
    ],
)
def test_one_slightly_wrong_kernel_is_found(fixes_off, fault, wrong):
    from tfmetal_compat.fixes.activations import op_trials

    with faults(fault):
        found = op_trials.wrong_kernels()
    assert wrong in found
    assert {name.split()[0] for name in found} == {wrong.split()[0]}


@pytest.mark.device
def test_the_trials_of_fusions_and_of_speed(fixes_off, monkeypatch):
    from tfmetal_compat.fixes.activations.choice import Choice

    from tfmetal_compat.fixes.activations import graph_trials, ladder

    monkeypatch.setattr(ladder, "_settled", {})
    assert graph_trials.right_fusions() == ["Relu", "Relu6", "LeakyRelu"]
    with faults("fused_conv_dropped"):
        assert graph_trials.right_fusions() == []
    monkeypatch.setattr(graph_trials, "TIMED_STEPS", 1)
    assert graph_trials.training_step_seconds(Choice("kernels", "", ["kernels"])) > 0


@pytest.mark.slow
def test_eight_processes_test_once_and_a_damaged_cache_does_no_harm(tmp_path):
    env = support.simulated(**{settings.CACHE: str(tmp_path)})
    script = SINE_FIT.with_name("dense_relu.py")
    command = [sys.executable, "-c", REPORT, script, "300"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    children = [subprocess.Popen(command, env=env, **pipes) for _ in range(8)]
    outputs = [child.communicate() for child in children]
    assert [json.loads(stdout)["route"] for stdout, _ in outputs] == ["kernels"] * 8
    assert sum(NOTICE in stderr for _, stderr in outputs) == 1

    for path in filter(Path.is_file, tmp_path.rglob("*")):
        path.write_bytes(path.read_bytes()[:40])
    assert report(script, env)[0]["route"] == "kernels"


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path):
    (tmp_path / "file").touch()
    env = support.simulated(**{settings.CACHE: str(tmp_path / "file" / "cache")})
    assert report(SINE_FIT.with_name("dense_relu.py"), env, 300)[0]["route"] == "kernels"
