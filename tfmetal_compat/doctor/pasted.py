"""Undoes what terminals, editors, notebooks and mail do to a log."""

from __future__ import annotations

import codecs
import re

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
