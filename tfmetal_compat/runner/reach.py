"""Asks a new Python whether the fixes reach it.

A `Worker` cannot answer that, since it imports this package itself.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

from tfmetal_compat._core import settings
from tfmetal_compat._process import inheritance

_TIME_LIMIT = 60
_HAS_PACKAGE = "import sys; print('reached' if 'tfmetal_compat' in sys.modules else '')"
# Looking for TensorFlow is the first step of importing it, and takes no time.
_HAS_FIXES_FOR_TENSORFLOW = """
import importlib.util, sys
sys.path[:] = filter(None, sys.path)
importlib.util.find_spec("tensorflow")
if "tfmetal_compat" in sys.modules:
    print("reached" if sys.modules["tfmetal_compat"].status()["enabled"] else "")
elif not importlib.util.find_spec("tfmetal_compat"):
    sys.exit("tfmetal-compat is not installed in this environment")
"""


def is_reached_by_run(python: Sequence[str], env: Mapping[str, str]) -> bool:
    """`python` is an interpreter and its options."""
    if list(python) == [sys.executable]:
        return True
    variables = inheritance.startup_variables(env, inheritance.AT_START)
    return _problem(python, _HAS_PACKAGE, {**env, **variables}) is None


def autoload_problem() -> str | None:
    env = {**inheritance.without_fixes(os.environ), settings.MODE: "auto"}
    return _problem([sys.executable], _HAS_FIXES_FOR_TENSORFLOW, env)


def _problem(python: Sequence[str], code: str, env: Mapping[str, str]) -> str | None:
    try:
        result = subprocess.run(
            [*python, "-c", code],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIME_LIMIT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"a new Python does not start ({type(error).__name__})"
    if "reached" in result.stdout.split():
        return None
    # Python skips a .pth file that macOS flags as hidden, which iCloud does inside `.venv`.
    silence = "it did not read the file; on a Mac, try `chflags -R nohidden` on the environment"
    cause = result.stderr.strip().rpartition("\n")[2] or silence
    return f"a new Python did not get the fixes ({cause})"
