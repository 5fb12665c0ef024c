"""The choice of a route, with real child processes, on a simulator that breaks each in turn."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests import support
from tfmetal_compat._core import settings

SINE_FIT = support.ROOT / "tests" / "cases" / "reported" / "sine_fit.py"
DENSE_RELU = SINE_FIT.with_name("dense_relu.py")
NOTICE = "testing the fast routes on this GPU"
REPORT = """
import json, runpy, sys, tfmetal_compat
runpy.run_path(sys.argv[1])
print(json.dumps(tfmetal_compat.status()["fixes"]["activations"]))
"""


def report(env):
    result = support.python("-c", REPORT, DENSE_RELU, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1]), result.stderr


@pytest.mark.matrix
def test_the_sine_fit_bends_on_our_kernels(tmp_path):
    trace = tmp_path / "trace"
    env = support.simulated(TFMETAL_COMPAT_SIM_TRACE=str(trace))
    result = support.cli("run", SINE_FIT, env=env)
    assert result.returncode == 0, result.stderr
    launches = trace.read_text().split()
    assert launches.count("TfMetalCompatReluGrad") >= 4 * 40  # Batches and epochs.
    assert "ReluGrad" not in launches
    assert launches.count("Relu") == 2  # Those of the script's eager call.


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("abort:TfMetalCompat", "SIGABRT"),
        ("last:TfMetalCompatBiasSelu", "BiasSelu"),
        pytest.param("shader_error", "could not compile", marks=pytest.mark.slow),
        pytest.param("foreign_stream", "not Apple's", marks=pytest.mark.slow),
    ],
)
def test_with_a_broken_kernel_the_relu_stays_on_stock_ops(fault, reason, tmp_path):
    found, stderr = report(support.untested(tmp_path, ["fused_relu_dropped", fault]))
    assert found["route"] == "stock" and reason in found["route_reason"]
    assert stderr.count(NOTICE) <= 1


def test_without_a_compiler_the_relu_stays_and_the_doctor_warns(tmp_path):
    env = {**support.simulated(), settings.CACHE: str(tmp_path), "CXX": "false"}
    assert report(env)[0]["route"] == "stock"
    checks = json.loads(support.cli("doctor", "--json", "-", env=env).stdout)["checks"]
    (route,) = (check for check in checks if check["name"] == "kernel-route")
    assert route["status"] == "warning" and "--retest" in route["remedy"]


@pytest.mark.slow
def test_four_processes_test_once_and_a_damaged_cache_does_no_harm(tmp_path):
    env = support.untested(tmp_path)
    command = [sys.executable, "-c", REPORT, DENSE_RELU]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    children = [subprocess.Popen(command, env=env, **pipes) for _ in range(4)]
    outputs = [child.communicate() for child in children]
    assert [json.loads(out.splitlines()[-1])["route"] for out, _ in outputs] == ["kernels"] * 4
    assert sum(NOTICE in stderr for _, stderr in outputs) == 1

    for path in filter(Path.is_file, tmp_path.glob("verdicts/*/*")):
        path.write_bytes(path.read_bytes()[:40])
    assert report(env)[0]["route"] == "kernels"


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path):
    (tmp_path / "file").touch()
    env = support.simulated(**{settings.CACHE: str(tmp_path / "file" / "cache")})
    assert report(env)[0]["route"] == "kernels"
