"""What a device test remembers, and what it refuses to pass."""

import os
import signal
from pathlib import Path

import pytest

from tfmetal_compat._core import settings
from tfmetal_compat.fixes import device_tests
from tfmetal_compat.install import environment

pytestmark = pytest.mark.device


def checks(log, op):
    """It notes each run in `log`, and does the mischief that a file beside that names."""
    import tensorflow as tf

    from tfmetal_compat.fixes.device_checks import Check

    def compute():
        with open(log, "a") as file:
            file.write("x")
        if Path(log).with_name("kill").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if Path(log).with_name("trouble").exists():
            print("Error: command buffer exited with error status.")
            return tf.zeros([1])
        return getattr(tf.raw_ops, op)(x=[1.0])

    yield Check("it", op, compute, lambda: getattr(tf.raw_ops, op)(x=[1.0]), [op])


def verdict_of_a_new_process(tmp_path, monkeypatch, op="Exp"):
    # Another spelling of the folder makes this process forget what it has read.
    spelling = (
        os.environ[settings.CACHE] + "/"
        if str(tmp_path) in os.environ[settings.CACHE]
        else tmp_path
    )
    monkeypatch.setenv(settings.CACHE, str(spelling))
    arguments = str(tmp_path / "log"), op
    return device_tests.DeviceTest(op, f"{__name__}:checks", arguments, "testing").verdict()


@pytest.mark.parametrize("mischief", ["kill", "trouble"])
def test_passing_trouble_is_not_remembered(mischief, tmp_path, monkeypatch):
    (tmp_path / mischief).touch()
    spoilt = verdict_of_a_new_process(tmp_path, monkeypatch)
    assert spoilt.failure and not spoilt.passed("it")
    (tmp_path / mischief).unlink()
    assert verdict_of_a_new_process(tmp_path, monkeypatch).passed("it")


def test_a_verdict_lasts_until_tensorflows_build_changes(tmp_path, monkeypatch):
    for _ in range(2):
        assert verdict_of_a_new_process(tmp_path, monkeypatch).passed("it")
    assert (tmp_path / "log").read_text() == "x"
    monkeypatch.setattr(environment, "tensorflow_build", lambda: "another")
    verdict_of_a_new_process(tmp_path, monkeypatch)
    assert (tmp_path / "log").read_text() == "xx"


def test_what_fell_back_to_the_cpu_does_not_pass(tmp_path, monkeypatch):
    verdict = verdict_of_a_new_process(tmp_path, monkeypatch, "Lgamma")
    assert verdict.problem("it") == "Lgamma did not run on the GPU"


def checks_of_a_graph():
    import tensorflow as tf

    from tfmetal_compat.fixes.device_checks import Check, tensor

    def chain(x):
        for _ in range(8):  # XLA leaves small clusters alone.
            x = tf.tanh(x) + x
        return x

    x = tensor([1, 2], "float32")
    yield Check("it", "a graph", lambda: tf.function(chain)(x), lambda: chain(x), ["Tanh"])


def test_the_users_wish_for_xla_spoils_no_verdict(tmp_path, monkeypatch):
    monkeypatch.setenv(settings.CACHE, str(tmp_path))
    monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_auto_jit=2")
    monkeypatch.setenv("TF_FUNCTION_JIT_COMPILE_DEFAULT", "1")
    test = device_tests.DeviceTest("graph", f"{__name__}:checks_of_a_graph", (), "testing")
    assert test.verdict().passed("it"), test.verdict()
