"""The checks that run in child processes."""

import json
import os
import sys
import textwrap

import pytest

from tests import support
from tests.doctor import folders
from tests.doctor.test_plugin_guard import site_with, with_sites
from tfmetal_compat.doctor import device, frameworks
from tfmetal_compat.doctor.subject import Machine, Subject

on_the_simulator = pytest.mark.skipif(sys.platform != "linux", reason="it needs the simulator")


def doctor(*arguments, **options):
    result = support.cli("doctor", "--json", "-", *arguments, **options)
    report = json.loads(result.stdout)
    return result.returncode, report, {check["name"]: check for check in report["checks"]}


@on_the_simulator
def test_on_the_simulator_it_finds_the_faults_and_the_fixes():
    code, report, checks = doctor("--simulate")
    assert (code, report["simulated"]) == (0, True)
    for name in ("tensorflow-import", "gpu", "fixes", "kernel-route"):
        assert checks[name]["status"] == "ok", checks[name]
    assert "activations" in checks["fixes"]["message"]
    faults = checks["known-faults"]
    assert faults["status"] == "warning" and "ReLU" in faults["message"]
    assert "tfmetal-compat run" in faults["remedy"]


@on_the_simulator
@pytest.mark.slow
def test_the_mac_report_says_which_faults_the_device_has(tmp_path):
    path = tmp_path / "report.md"
    result = support.cli("mac-report", path, "--simulate", "--faults", "fused_relu_dropped")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "confirms nothing" in result.stdout and "has 1 of the" in result.stdout
    (row,) = (line for line in path.read_text().splitlines() if "| present |" in line)
    assert "ReLU" in row and "| reported | present | absent |" in row


@on_the_simulator
@pytest.mark.slow
def test_a_healthy_device_has_no_known_fault():
    assert device.known_faults(Subject(variables=support.simulated([]))).status == "ok"


@on_the_simulator
@pytest.mark.slow
def test_a_fault_that_no_fix_cures_is_sent_to_the_parity_checker():
    verdict = device.known_faults(Subject(variables=support.simulated(["sort_negative_zero"])))
    assert "Sorting" in verdict.message and "ReLU" not in verdict.message
    assert verdict.remedy.startswith("tfmetal-compat parity-check --fix")


@on_the_simulator
@pytest.mark.slow
def test_a_relu_that_is_still_wrong_is_an_error():
    variables = support.simulated(["last:Relu"], TFMETAL_COMPAT_ROUTE="stock")
    verdict = device.kernel_route(Subject(variables=variables))
    assert verdict.status == "error" and "still wrong" in verdict.message


@on_the_simulator
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("scale:MatMul", "a matrix product gave"),
        pytest.param("abort:MatMul", "SIGABRT", marks=pytest.mark.slow),
        pytest.param("hang:MatMul", "no answer within 30 s", marks=pytest.mark.slow),
    ],
)
def test_a_gpu_that_is_listed_but_does_not_work_is_an_error(fault, cause):
    subject = Subject(variables=support.simulated([fault]), timeout=30)
    verdict = device.gpu(subject)
    assert verdict.status == "error" and cause in verdict.message
    assert verdict.remedy.endswith(f"--op MatMul --simulate --faults {fault}")
    assert device.imports(subject).status == "ok"


@on_the_simulator
@pytest.mark.matrix
def test_an_import_that_fails_is_a_result_with_its_cause(tmp_path):
    code, _, checks = doctor(env=with_sites(support.plain(), site_with(tmp_path, b"x")))
    failure = checks["tensorflow-import"]
    assert (code, failure["status"]) == (1, "error")
    assert "file too short" in failure["message"] and "tensorflow-metal==" in failure["remedy"]
    assert checks["gpu"]["status"] == checks["known-faults"]["status"] == "skipped"
    assert "plugin-guard" in checks["fixes"]["message"]


@pytest.mark.no_tensorflow
@pytest.mark.parametrize(
    ("code", "cause"),
    [("import os; os.abort()", "SIGABRT"), ("import time; time.sleep(600)", "no answer within")],
    ids=["abort", "hang"],
)
def test_an_import_that_takes_the_process_down_is_only_a_result(tmp_path, code, cause):
    (tmp_path / "tensorflow.py").write_text(code)
    limit = 1 if "sleep" in code else 60
    status, _, checks = doctor("--timeout", limit, env=with_sites(support.plain(), tmp_path))
    assert status == 1 and cause in checks["tensorflow-import"]["message"]
    assert checks["tensorflow-import"]["remedy"]
    assert checks["gpu"]["status"] == checks["fixes"]["status"] == "skipped"


@pytest.mark.real_metal
def test_on_a_mac_the_gpu_works():
    if not Machine.here().is_apple_silicon:
        pytest.skip("it needs Apple silicon")
    code, _, checks = doctor()
    assert code == 0, checks
    assert checks["plugin-version"]["status"] == checks["gpu"]["status"] == "ok"


# No Mac build of PyTorch or JAX runs on Linux, so these few lines take their places.
TORCH = """
    from types import SimpleNamespace as Space
    __version__ = "2.9.0"
    cuda = Space(is_available=lambda: False)
    backends = Space(mps=Space(is_built=lambda: {built}))
    def tensor(data, device):
        raise RuntimeError("The MPS backend is supported on macOS 15.0+.")
"""
JAX = """
    from types import SimpleNamespace as Space
    __version__ = "0.6.0"
    devices = lambda: [Space(platform="cpu")]
"""


@pytest.mark.no_tensorflow
@pytest.mark.parametrize(
    ("module", "code", "variables", "cause", "remedy"),
    [
        ("torch", TORCH.format(built=False), {}, "without Metal", "--upgrade torch"),
        ("torch", TORCH.format(built=True), {}, "macOS 15.0+", "softwareupdate"),
        ("torch", "import os; os.abort()", {}, "SIGABRT", "torch"),
        ("jax", JAX, {}, "jax-metal is not installed", "jax-metal==0.1.1"),
        ("jax", JAX, {"JAX_PLATFORMS": "cpu"}, "JAX_PLATFORMS", "unset JAX_PLATFORMS"),
    ],
    ids=["no MPS", "old macOS", "crash", "no jax-metal", "variable"],
)
def test_it_says_why_another_framework_has_no_gpu(
    tmp_path, monkeypatch, module, code, variables, cause, remedy
):
    (tmp_path / f"{module}.py").write_text(textwrap.dedent(code))
    monkeypatch.syspath_prepend(tmp_path)
    env = {**os.environ, "PYTHONPATH": str(tmp_path), **variables}
    check = frameworks.pytorch if module == "torch" else frameworks.jax
    verdict = check(Subject(variables=env, machine=folders.M2))
    assert verdict.status == "warning" and cause in verdict.message and remedy in verdict.remedy
