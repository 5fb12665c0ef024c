"""Reads a log, and undoes what terminals, editors, notebooks and mail do to one."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib
from collections import deque
from typing import NamedTuple

from tfmetal_compat.errors import InputError

# Of a long log only the two ends are searched: an import fails at its start, a run at its end.
_FIRST_MB, _LAST_MB, _MOST_MB = 8, 24, 1024
PART_SEARCHED = f"only its first {_FIRST_MB} MB and its last {_LAST_MB} MB were searched"
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = re.compile(rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd")

_ESCAPE = r"(?:\x1b|\\x1[bB]|\\u001[bB]|\\033|\\e|\^\[|\u241b|\ufffd)"
_TERMINAL_CODES = re.compile(
    rf"{_ESCAPE}(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*|\(B)"
    r"|\[[0-9]{1,2}(?:;[0-9]{1,3})*m"  # A colour whose escape character was lost.
    r"|\\[nr]"  # A line break inside JSON or a repr.
    r"|&(?:[a-z]+|#x?[0-9a-f]+);"
)
_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_MARKED_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Log(NamedTuple):
    data: bytes
    is_whole: bool


def read(stream: io.BufferedReader, name: str) -> Log:
    """Reads to the end, in bounded memory, and unpacks gzip."""
    start = stream.peek(8)
    if not start:
        return Log(start, is_whole=True)  # A terminal would wait for a second Ctrl-D.
    if _OTHER_ARCHIVES.match(start):
        raise InputError(f"{name} is compressed, and only gzip is read. Unpack it first.")
    source = gzip.GzipFile(fileobj=stream) if start.startswith(_GZIP) else stream
    first: list[bytes] = []
    last: deque[bytes] = deque(maxlen=_LAST_MB)
    try:
        for count in range(_MOST_MB + 1):
            megabyte = source.read(2**20)
            (first if count < _FIRST_MB else last).append(megabyte)
            if len(megabyte) < 2**20:
                return Log(b"".join([*first, *last]), is_whole=count < _FIRST_MB + _LAST_MB)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is a damaged gzip file: {error}.") from error
    raise InputError(f"{name} is longer than 1 GB. Pass its end, as `tail -n 10000` prints it.")


def decode(data: bytes) -> str:
    for mark, encoding in _MARKED_ENCODINGS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    # UTF-16 with no mark, or appended to a UTF-8 log, is ASCII between zero bytes.
    return data.replace(b"\0", b"").decode("utf-8-sig", "replace")


def squeeze(text: str) -> str:
    """Only the letters and digits, in lower case: no wrapping, quoting or frame can alter those."""
    plain = _TERMINAL_CODES.sub("", text).encode("ascii", "ignore")
    return plain.translate(None, _NOT_ALPHANUMERIC).lower().decode()
