"""Where reports go: a terminal, a file or standard output. None may cost the user a file."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rich.console import Console

from tfmetal_compat._core import files
from tfmetal_compat.errors import InputError

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_HEAD_BYTES = 65_536
_REPORT = re.compile(
    rb"""\s* (?: \{\s*"schema":\s*\d
               | <\?xml[^>]*>\s*<testsuite
               | <!doctype\ html>\n<html\ lang="en">
               | \#\#\#\ tfmetal-compat )""",
    re.VERBOSE,
)
_REPRODUCTION = re.compile(
    rb"Written by tfmetal-compat|Shows that the GPU goes wrong in|ops, dtype, on_host = tf\.raw_ops"
)
_REPORT_SUFFIXES = (".json", ".xml", ".html", ".htm", ".md")
# Under one of those names: anything binary, a script, or a JSON or XML document with content.
_USERS_CONTENT = re.compile(rb'.*\0|\W*(#!|[\[{]\s*["\d\[{-]|<(?!!doctype|html))', re.S | re.I)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which here means findings.


def console(stderr: bool = False) -> Console:
    """A console that reads no markup, so users' text stays text. Style with `rich.text.Text`."""
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Spells out the characters that would steer a terminal or break XML."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match.group())[1:-1], text)


def check_destinations(
    reports: Iterable[str | None], inputs: Iterable[str | os.PathLike[str] | None] = ()
) -> None:
    """Call it before the work: it refuses reports that would fail, or replace what they must not.

    `inputs` are the files that the command reads. None stands for an option not given.
    """
    paths = [path for path in reports if path is not None]
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise InputError("Two reports cannot go to the same place: they need different paths.")
    sources = [files.expanded(source) for source in inputs if source]
    for path in paths:
        with _writing(path):
            _check(path, sources)


def write_report(path: str, text: str) -> None:
    """Writes to a file, or to standard output if `path` is "-"."""
    with _writing(path):
        _check(path, [])  # A file may have appeared during the work.
        if path == "-":
            print(text, end="", flush=True)
        else:
            files.write_atomically(path, text)


def write_json(path: str, report: Mapping[str, object]) -> None:
    write_report(path, json.dumps(_finite(report), indent=2, allow_nan=False) + "\n")


def write_reproduction(folder: Path, name: str, text: str) -> Path:
    """Writes NAME.py; or NAME_2.py and so on, where a script of the user's has that name."""
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    with _writing(str(folder)):
        paths = (folder / f"{each}.py" for each in names)
        path = next(p for p in paths if not p.exists() or _REPRODUCTION.search(_head(p)))
        files.write_atomically(path, text)
    return path


@contextlib.contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        where = "to standard output" if path == "-" else printable(path)
        raise InputError(f"Cannot write {where}: {error.strerror or error}.") from error


def _check(path: str, inputs: list[Path]) -> None:
    """Raises an OSError that says what is in the way."""
    if path == "-":
        if sys.stdout is None:
            raise OSError("it is closed")
        return
    number = files.descriptor(path)
    if number is not None:
        os.write(number, b"")
        return
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise OSError("it is a folder, not a file")
    if target.is_symlink():
        raise OSError("its links form a loop")
    if target.is_file():
        if any(os.path.exists(each) and target.samefile(each) for each in inputs):
            raise OSError("it is an input of this command. Choose another path")
        if not _is_replaceable(target):
            raise OSError(
                "it exists and is no earlier report, so it may be a model, data or a script. "
                "Choose another path, or delete it first"
            )
    elif target.exists():
        return  # A pipe or a device.
    parent = next(folder for folder in target.parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise OSError(f"{parent} is no writable folder")


def _is_replaceable(path: Path) -> bool:
    head = _head(path)
    if not head.strip() or _REPORT.match(head):
        return True
    return path.suffix.lower() in _REPORT_SUFFIXES and not _USERS_CONTENT.match(head)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _finite(value: object) -> object:
    """JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    if isinstance(value, float) and value - value != 0:
        return str(value)
    return value
