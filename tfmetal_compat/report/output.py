"""Where reports go: a terminal, a file or standard output."""

from __future__ import annotations

import json
import re
import sys
from typing import Any

from rich.console import Console

from tfmetal_compat._core.files import write_atomically
from tfmetal_compat.errors import InputError

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def console(stderr: bool = False) -> Console:
    """A console that reads no markup, so users' text stays text. Style with `rich.text.Text`."""
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Spells out the characters that would steer a terminal or break XML."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match.group())[1:-1], text)


def write_report(path: str, text: str) -> None:
    """Writes to a file, or to standard output if `path` is "-"."""
    if path == "-":
        sys.stdout.write(text)
        sys.stdout.flush()
        return
    try:
        write_atomically(path, text)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_json(path: str, report: dict[str, Any]) -> None:
    write_report(path, json.dumps(_finite(report), indent=2, allow_nan=False) + "\n")


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    if isinstance(value, float) and value - value != 0:
        return str(value)
    return value
