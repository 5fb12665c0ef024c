"""The file in site-packages that gives the fixes to every process of one environment."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from pathlib import Path

from tfmetal_compat._core.files import write_atomically
from tfmetal_compat._process import inheritance
from tfmetal_compat.errors import UnavailableError

_NAME = "tfmetal_compat_autoload.pth"
_HEADING = "# Written by `tfmetal-compat autoload on`. It is safe to delete this file.\n"


def files() -> list[Path]:
    """The copies that this Python reads as it starts."""
    paths = (folder / _NAME for folder in _own_folders())
    return [path for path in paths if os.path.isfile(path)]


def write() -> Path:
    folders = _own_folders()
    for folder in folders:
        try:
            write_atomically(folder / _NAME, _HEADING + _line())
        except OSError:
            continue
        return folder / _NAME
    raise UnavailableError(f"Cannot write to {folders[0]}. Use a virtual environment of your own.")


def remove() -> list[Path]:
    paths = files()
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise UnavailableError(f"Cannot delete {path}: {error.strerror}.") from error
    return paths


def _line() -> str:
    """It holds all its code, so that it outlives the package without an error."""
    code = Path(inheritance.STARTUP, "_tfmetal_compat_trigger.py").read_text(encoding="utf-8")
    code += 'before_tensorflow(lambda: __import__("tfmetal_compat"))\n'
    return f"import sys; exec({code!a}, {{'__name__': 'tfmetal_compat_autoload'}})\n"


def _own_folders() -> list[Path]:
    """Where pip would install. A virtual environment writes nothing outside itself."""
    has_user_site = site.ENABLE_USER_SITE and sys.prefix == sys.base_prefix
    user = [site.getusersitepackages()] if has_user_site else []
    return [Path(folder) for folder in (sysconfig.get_path("purelib"), *user)]
