"""Fetches Apple's plugin, the macOS libraries that it links, and Unicorn."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import filelock

from emulator import HOME_VARIABLE
from scripts import macos_wheels
from tfmetal_compat._core import notices
from tfmetal_compat.errors import UnavailableError

_DEFAULT_HOME = Path(__file__).resolve().parent.parent / ".nox" / "emulator"
_REQUIREMENTS = ("unicorn==2.1.4", "numpy>=2,<3", "ml_dtypes>=0.5")


def home() -> Path:
    return Path(os.environ.get(HOME_VARIABLE) or _DEFAULT_HOME).resolve()


def python() -> Path:
    """The interpreter of the emulator's own process, whose NumPy is not TensorFlow's."""
    return home() / "venv" / "bin" / "python"


def fetch(release: str) -> None:
    """Fills `home()` with whatever it lacks for this release of the plugin."""
    _once("venv", _make_environment)
    _once("libcxx", _fetch_libcxx)
    _once("framework", lambda to: _unpack("tensorflow", "2.18.1", "*framework.2.dylib", to))
    _once(release, lambda to: _unpack("tensorflow-metal", release, "*libmetal_plugin*", to))


def _once(name: str, fill: Callable[[Path], None]) -> None:
    folder = home() / name
    home().mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(home() / "lock"):
        if (folder / "complete").exists():
            return
        notices.inform(f"fetching {folder}, once")
        shutil.rmtree(folder, ignore_errors=True)
        try:
            fill(folder)
        except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
            raise UnavailableError(f"Cannot fetch {name}: {error}") from error
        (folder / "complete").touch()


def _make_environment(folder: Path) -> None:
    if sys.version_info < (3, 10):
        raise UnavailableError("The emulator's first run needs Python 3.10 or later.")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--compile-bytecode"]
    subprocess.run([*install, "--python", python(), *_REQUIREMENTS], check=True)


def _fetch_libcxx(folder: Path) -> None:
    if not shutil.which("micromamba"):
        raise UnavailableError(
            "The emulator needs micromamba on the PATH, to fetch macOS's libc++."
        )
    source = ["--platform", "osx-arm64", "--override-channels", "--channel", "conda-forge"]
    create = ["micromamba", "create", "--quiet", "--yes", "--prefix", folder]
    subprocess.run([*create, *source, "libcxx=16.0.6"], check=True, stdout=subprocess.DEVNULL)


def _unpack(distribution: str, version: str, pattern: str, folder: Path) -> None:
    macos_wheels.unpack(macos_wheels.download(distribution, version), [pattern], folder)
