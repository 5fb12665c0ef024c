"""Finds and runs a C++ compiler."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from tfmetal_compat.errors import UnavailableError

_TIMEOUT_SECONDS = 300


def find_compiler(use_cxx: bool = True) -> list[str]:
    """The command in CXX, or else the system's compiler."""
    on_mac = sys.platform == "darwin"
    chosen = os.environ.get("CXX", "").strip() if use_cxx else ""
    usual = [["/usr/bin/clang++"]] if on_mac else [["g++"], ["c++"], ["clang++"]]
    for words in [shlex.split(chosen)] if chosen else usual:
        program = shutil.which(words[0])
        if program is None:
            continue
        # Without the developer tools, macOS's compilers are stubs that open an installer's window.
        if on_mac and os.path.realpath(program).startswith("/usr/bin/") and not _has_apple_tools():
            raise UnavailableError("Apple's developer tools are missing (`xcode-select --install`)")
        return [program, *words[1:]]
    raise UnavailableError(
        f"CXX={chosen!r} is no program" if chosen else "no C++ compiler was found"
    )


def has_compiler() -> bool:
    try:
        return bool(find_compiler())
    except UnavailableError:
        return False


def run(compiler: Sequence[str], *arguments: object) -> str:
    """The compiler's standard output. Its first errors become the exception's message."""
    try:
        result = subprocess.run(
            [*compiler, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise UnavailableError(f"{compiler[0]} took over {_TIMEOUT_SECONDS} s") from error
    except OSError as error:
        raise UnavailableError(f"{compiler[0]} cannot run: {error}") from error
    if result.returncode != 0:
        lines = result.stderr.splitlines()
        shown = [line for line in lines if "error" in line or "undefined" in line][:3] or lines[-3:]
        raise UnavailableError("\n".join([f"{compiler[0]} failed", *shown]))
    return result.stdout


def _has_apple_tools() -> bool:
    try:
        folder = run(["/usr/bin/xcode-select"], "--print-path").strip()
    except UnavailableError:
        return False
    return os.path.isdir(os.path.join(folder, "usr", "bin"))
