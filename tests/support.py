"""Ways for tests to start the product as a user would."""

import importlib
import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tfmetal_compat
from tfmetal_compat._core import cache, settings

ROOT = Path(__file__).resolve().parent.parent


def plain(**variables):
    """This machine's environment, in which scripts can import the package under test."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **variables}


def simulated(faults=None, **variables):
    """The same on the simulator."""
    from tfmetal_compat import simulator

    if sys.platform != "linux":
        pytest.skip("It needs the simulator, which runs on Linux only.")
    return {**simulator.environment(faults, base=plain()), **variables}


def untested(folder, faults=None):
    """The simulator, with a cache in `folder` that holds the builds but no verdict."""
    env = simulated(faults, **{settings.CACHE: str(folder)})
    for built in (*cache.root().glob("kernels-*"), *cache.root().glob("simulator-shaders-*")):
        (folder / built.name).symlink_to(built)
    return env


def emulated(release, **variables):
    """The same on the emulator, with this release of Apple's plugin."""
    from emulator import launcher

    return {**launcher.environment(release, base=plain()), **variables}


def on_device(release, **variables):
    """For a test with both marks: the emulator, or with no release the simulator."""
    return emulated(release, **variables) if release else simulated(**variables)


def python(*arguments, env=None, timeout=600, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=env or plain(), capture_output=True, text=True, timeout=timeout, **options
    )


def script(code, **options):
    """Runs Python code in a fresh process, and insists that it succeeds."""
    result = python("-c", textwrap.dedent(code), **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def cli(*arguments, **options):
    return python("-m", "tfmetal_compat", *arguments, **options)


def run_test(module, name, parameters, tmp_path):
    """Runs a `device` test in the child. Returns the reason if it skipped itself."""
    import tensorflow  # noqa: F401  # First, as in a script: our runtime loads when it does.

    from tfmetal_compat.runtime import streams

    function = getattr(importlib.import_module(module), name)
    wanted = inspect.signature(function).parameters
    with pytest.MonkeyPatch.context() as monkeypatch:
        given = {"tmp_path": tmp_path, "monkeypatch": monkeypatch, "fixes_off": None, **parameters}
        tfmetal_compat.disable()
        streams.separate()  # A later test could not: the runtime will have started.
        if "fixes_off" not in wanted:
            tfmetal_compat.enable()
        try:
            function(**{key: given[key] for key in wanted})
        except pytest.skip.Exception as skip:
            return skip.msg
        except AssertionError as failure:
            _print_locals(failure.__traceback__.tb_next)  # pytest rewrites no assert in the child.
            raise
        except pytest.fail.Exception as failure:
            raise AssertionError(failure.msg) from failure
    return None


def _print_locals(traceback):
    for name, value in traceback.tb_frame.f_locals.items():
        if not (inspect.ismodule(value) or callable(value)):
            print(f"{name} = {value!r:.600}")


def eager_xla_op_crashes():
    """Where older releases raise an error, stock TensorFlow 2.22 dies of SIGSEGV."""
    import tensorflow as tf

    return tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 22)
