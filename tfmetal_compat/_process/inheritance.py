"""Passes the fixes on to the Pythons that the user's program starts.

They find `startup/sitecustomize.py` on their PYTHONPATH, and the variables below steer it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Mapping

from tfmetal_compat._core import settings

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
# The Python that imports the package: as it starts, for `run`; or before it imports TensorFlow.
AT_START, BEFORE_TENSORFLOW = "_TFMETAL_COMPAT_RUN_PYTHON", "_TFMETAL_COMPAT_PYTHON"
_CHOICE = "_TFMETAL_COMPAT_CHOICE"
_OFF = "off"

_added: dict[str, str | None] = {}  # The value that each variable had before `pass_on`.


def this_python() -> str:
    return f"{os.path.realpath(sys.prefix)} {hex(sys.hexversion)}"


def startup_variables(env: Mapping[str, str], moment: str) -> dict[str, str]:
    """What to add to `env` so that this Python imports the package at that moment."""
    path = os.pathsep.join([STARTUP, *_other_folders(env)])
    return {"PYTHONPATH": path, moment: this_python()}


def without_fixes(env: Mapping[str, str]) -> dict[str, str]:
    """`env` less all that `run` and `pass_on` have added."""
    ours = (AT_START, BEFORE_TENSORFLOW, _CHOICE, "PYTHONPATH")
    clean = {name: value for name, value in env.items() if name not in ours}
    if folders := _other_folders(env):
        clean["PYTHONPATH"] = os.pathsep.join(folders)
    return clean


def pass_on(names: Collection[str]) -> None:
    """From now on, children that import TensorFlow get these fixes."""
    if os.pathsep in STARTUP:
        return
    if BEFORE_TENSORFLOW not in _added:
        _added[BEFORE_TENSORFLOW] = os.environ.get(BEFORE_TENSORFLOW)
    os.environ.update(startup_variables(os.environ, BEFORE_TENSORFLOW))
    os.environ[_CHOICE] = _settings() + ",".join(sorted(names))


def withdraw() -> None:
    """From now on, children get no fixes."""
    if BEFORE_TENSORFLOW not in _added:
        return
    from tfmetal_compat._process import autoload

    inherited = _added.pop(BEFORE_TENSORFLOW)
    if inherited or AT_START in os.environ or autoload.files():
        os.environ[_CHOICE] = _settings() + _OFF  # They would import the package in any case.
        return
    clean = without_fixes(os.environ)
    for name in set(os.environ) - set(clean):
        del os.environ[name]
    os.environ.update(clean)


def inherited_choice(default: set[str] | None) -> set[str] | None:
    """The parent's fixes, or None if it has turned them off.

    It is `default` if there is no such parent, or if that gave this process other settings.
    """
    passed = os.environ.get(_CHOICE, "")
    if not passed.startswith(_settings()):
        return default
    names = passed.removeprefix(_settings())
    return None if names == _OFF else set(settings.split_names(names))


def _settings() -> str:
    return f"{os.environ.get(settings.MODE, '')}|{os.environ.get(settings.SKIP, '')}|"


def _other_folders(env: Mapping[str, str]) -> list[str]:
    folders = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    return [folder for folder in folders if folder != STARTUP]
