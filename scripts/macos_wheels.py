"""Fetches the wheels that an Apple-silicon Mac would install, on any system.

    wheel = download("tensorflow-metal", "1.2.0")
    folder = unpack(wheel, ["*.dylib"], Path("plugin"))

Downloads are kept in the package's cache folder. Everything goes through pip and uv, so their
configuration decides which index is used.
"""

from __future__ import annotations

import fnmatch
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tfmetal_compat._core import cache

MACOS = "15.0"
PYTHON = "3.11"


class Unreachable(RuntimeError):
    """No index answers, or the tool that asks it is missing."""


class NotFound(RuntimeError):
    """The index answers, but has nothing that fits."""


def download(name: str, version: str, python: str = PYTHON) -> Path:
    """The wheel of this release for arm64 macOS and this Python."""
    key = f"{name}-{version}-py{python}"
    folder = cache.root() / "macos-wheels" / key
    with cache.lock(f"wheel-{key}"):
        if not any(folder.glob("*.whl")):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as draft:
                _pip(python, "download", "--no-deps", "--dest", draft, f"{name}=={version}")
                for wheel in Path(draft).glob("*.whl"):
                    wheel.rename(folder / wheel.name)
    return next(folder.glob("*.whl"))


def releases(name: str, python: str = PYTHON) -> list[str]:
    """The versions of this distribution that have a wheel for arm64 macOS and this Python."""
    try:
        listing = _pip(python, "index", "versions", name)
    except NotFound:
        return []
    return listing.split("Available versions:")[1].splitlines()[0].replace(",", " ").split()


def unpack(wheel: Path, patterns: Iterable[str], target: Path) -> Path:
    """Extracts the members that match a pattern; TensorFlow's wheel unpacks to over 1 GB."""
    patterns = list(patterns)
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            if any(fnmatch.fnmatch(member, pattern) for pattern in patterns):
                archive.extract(member, target)
    return target


def resolve(requirements: Iterable[str], python: str = PYTHON) -> dict[str, str]:
    """What these requirements install on arm64 macOS, by name.

    This needs uv: pip reads environment markers as the machine on which it runs would.
    """
    uv = shutil.which(
        "uv", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    )
    if uv is None:
        raise Unreachable("uv is not installed")
    command = [uv, "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate"]
    command += ["--python", sys.executable, "--python-version", python, "--only-binary", ":all:"]
    command += ["--python-platform", "aarch64-apple-darwin"]
    result = subprocess.run(
        command,
        input="\n".join(requirements),
        env={**os.environ, "MACOSX_DEPLOYMENT_TARGET": MACOS},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise (NotFound if "No solution found" in result.stderr else Unreachable)(result.stderr)
    return dict(line.split("==") for line in result.stdout.split() if "==" in line)


def _pip(python: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "pip", *arguments, "--retries", "1", "--only-binary", ":all:"]
    command += ["--platform", f"macosx_{MACOS.replace('.', '_')}_arm64", "--python-version", python]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0:
        return result.stdout
    missing = "No matching distribution" in result.stderr and "Retrying" not in result.stderr
    raise (NotFound if missing else Unreachable)(result.stderr.strip())
