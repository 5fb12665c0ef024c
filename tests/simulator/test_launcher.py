import os
import re
import sys

import pytest

from tests import support
from tfmetal_compat import simulator
from tfmetal_compat._core import settings
from tfmetal_compat.errors import InputError, UnavailableError
from tfmetal_compat.simulator import build, faults


@pytest.mark.no_tensorflow
@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (None, sorted(simulator.DEFAULT_FAULTS)),
        ([], []),
        ("none", []),
        ("noise:7, hang:Mul:30", ["hang:Mul:30", "noise:7"]),
        (["default", "tanh_nan"], sorted([*simulator.DEFAULT_FAULTS, "tanh_nan"])),
    ],
)
def test_fault_lists(given, meant):
    assert faults.resolve(given) == meant


@pytest.mark.no_tensorflow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("fused_relu_droped", "Did you mean 'fused_relu_dropped'"),
        ("scale:Matmul", "Did you mean 'MatMul'"),
        ("scale:Conv3D", "Unknown simulator op"),
        ("scale", "needs an op"),
        ("hang:Mul:soon", "whole number"),
        ("hang:Mul:1:2", "whole number"),
        ("noise:", "whole number"),
        ("tanh_nan:3", "takes no argument"),
    ],
)
def test_a_wrong_fault_is_refused(fault, message):
    with pytest.raises(InputError, match=message):
        simulator.environment([fault])


@pytest.mark.no_tensorflow
def test_every_fault_is_implemented_and_documented():
    native = support.ROOT / "tfmetal_compat/simulator/native"
    source = "".join(path.read_text() for path in native.rglob("*.cc"))
    manual = (support.ROOT / "docs/simulator.md").read_text()
    for name in simulator.FAULTS:
        assert f'"{name.partition(":")[0]}"' in source
        assert f"`{name}`" in manual
    assert set(re.findall(r'\bFault\("(\w+)"\)', source)) <= set(simulator.FAULTS)


@pytest.mark.no_tensorflow
def test_off_linux(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UnavailableError, match="Linux only"):
        simulator.environment()


@pytest.mark.no_tensorflow
def test_faults_cannot_be_set_outside_the_simulator():
    with pytest.raises(UnavailableError, match="not loaded here"):
        simulator.set_faults([])


def test_without_a_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(UnavailableError, match=r"needs a C\+\+17 compiler"):
        simulator.environment()


def test_a_failed_build_says_why_and_is_not_cached(monkeypatch, tmp_path):
    monkeypatch.setenv(settings.CACHE, str(tmp_path))
    monkeypatch.setenv("CXX", "c++ --no-such-flag")
    with pytest.raises(UnavailableError, match=r"(?s)Cannot build.*no-such-flag"):
        simulator.environment()
    assert [path.name for path in tmp_path.iterdir()] == ["locks"]


def test_a_second_metal_plugin_is_refused(tmp_path):
    plugin = tmp_path / "site-packages/tensorflow-plugins/libother.so"
    plugin.parent.mkdir(parents=True)
    plugin.write_bytes(b"\0METAL\0")
    with pytest.raises(UnavailableError, match=r"libother\.so"):
        simulator.environment(base={"PYTHONPATH": str(tmp_path / "site-packages")})


def test_environment_is_idempotent_and_builds_once(monkeypatch):
    base = {"PYTHONPATH": "mine", "OTHER": "kept"}
    first = simulator.environment(["noise"], base)
    monkeypatch.setattr(build, "_build", lambda *arguments: pytest.fail("built again"))
    assert simulator.environment(["noise"], first) == first
    assert simulator.environment([], first)[settings.SIMULATED_FAULTS] == "none"
    assert first["PYTHONPATH"].split(os.pathsep)[1:] == ["mine"] and first["OTHER"] == "kept"
    assert base == {"PYTHONPATH": "mine", "OTHER": "kept"}


def test_the_launcher_does_not_load_tensorflow():
    support.script("""
        import sys
        from tfmetal_compat import simulator
        simulator.environment()
        assert "tensorflow" not in sys.modules
    """)


@pytest.mark.matrix
def test_a_users_sitecustomize_runs_and_only_keras_sees_a_mac(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    env = simulator.environment(base={**os.environ, "PYTHONPATH": str(tmp_path)})
    code = """
        import platform, sitecustomize
        assert sitecustomize.MINE and platform.system() == "Linux"
        assert eval("platform.system()", {"__name__": "keras.x", "platform": platform}) == "Darwin"
    """
    assert support.script(code, env=env).stderr == ""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs the simulator")
def test_a_cuda_build_is_refused_with_the_command_that_helps(tmp_path):
    facts = tmp_path / "tensorflow" / "python" / "platform" / "build_info.py"
    facts.parent.mkdir(parents=True)
    facts.write_text("build_info = OrderedDict([('is_cuda_build', True)])")
    (tmp_path / "tensorflow" / "__init__.py").touch()
    path = os.pathsep.join([str(tmp_path), str(support.ROOT)])
    result = support.cli("parity-check", "--simulate", env=support.plain(PYTHONPATH=path))
    assert result.returncode == 3 and "--no-deps tensorflow-cpu==" in result.stderr
