"""Turns what follows `run` into a command line: a script, a module, or a program on the PATH."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfmetal_compat._core import notices
from tfmetal_compat.errors import InputError
from tfmetal_compat.runner import reach

_PYTHON = re.compile(r"[Pp]ython[\d.]*[tw]?")
_PYTHON_SUFFIXES = (".py", ".pyc", ".pyw", ".pyz", ".zip")
_BINARIES = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
# What pip and uv write in place of a shebang whose path is long or has a space.
_THROUGH_THE_SHELL = re.compile(r"""#!/bin/sh\n'''exec' (.*) "\$0" "\$@"\n""")


def for_module(words: Sequence[str]) -> list[str]:
    package = words[0].partition(".")[0]
    in_this_folder = package and importlib.machinery.PathFinder.find_spec(package, [os.getcwd()])
    if not (in_this_folder or (package.isidentifier() and importlib.util.find_spec(package))):
        raise InputError(f"Cannot run {words[0]!r}: {sys.executable} has no such module.")
    return [sys.executable, "-m", *words]


def for_path_or_name(words: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """A file of that name comes before a program on the PATH."""
    name, *arguments = words
    if name == "-" or any(Path(name).glob("__main__.py*")):
        return [sys.executable, "--", *words]
    is_file = os.path.exists(name) and not os.path.isdir(name)
    if is_file and not _is_program(name):
        _check_script(name, env)
        return [sys.executable, "--", *words]
    program = os.path.abspath(name) if is_file else _on_the_path(name, env)
    python = [program] if _is_python(program) else _shebang(program)
    if python and _names_python(python) and not reach.is_reached_by_run(python, env):
        raise InputError(
            f"{name} starts `{shlex.join(python)}`, which would get no fixes: it is another "
            f"environment than {sys.prefix}, or ignores PYTHONPATH. Install tfmetal-compat there, "
            "or install the command here."
        )
    return [program, *arguments]


def _on_the_path(name: str, env: Mapping[str, str]) -> str:
    """This environment's own commands are found even if it is not activated."""
    path = os.pathsep.join([env.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    program = shutil.which(name, path=path)
    if program:
        return program
    if os.path.isdir(name):
        raise InputError(f"Cannot run {name!r}: it is a folder without a __main__.py.")
    raise InputError(f"Cannot run {name!r}: no such file, and no such command on the PATH.")


def _check_script(script: str, env: Mapping[str, str]) -> None:
    if not os.access(script, os.R_OK):
        raise InputError(f"Cannot run {script!r}: permission denied.")
    python = _shebang(script)[:1]
    if python and _is_python(python[0]) and not reach.is_reached_by_run(python, env):
        notices.warn(
            f"the first line of {script} names another environment ({python[0]}). "
            f"It runs with {sys.executable} instead."
        )


def _is_program(path: str) -> bool:
    """Whether this file is for the system to run, and not for Python."""
    if path.endswith(_PYTHON_SUFFIXES):
        return False
    interpreter = _shebang(path)
    return not _names_python(interpreter) if interpreter else _head(path).startswith(_BINARIES)


def _shebang(path: str) -> list[str]:
    head = os.fsdecode(_head(path))
    if wrapped := _THROUGH_THE_SHELL.match(head):
        return [wrapped[1].strip("'\"")]
    return head.partition("\n")[0][2:].split() if head.startswith("#!") else []


def _names_python(interpreter: Sequence[str]) -> bool:
    return any(map(_is_python, interpreter))


def _is_python(program: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(program)))


def _head(path: str) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""  # Reading a pipe, such as that of `<(…)`, would use it up.
    with open(path, "rb") as file:
        return file.read(4096)
