"""What `explain` knows of one error message."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

ASK = "`tfmetal-compat doctor` gives the command."


class Signature(NamedTuple):
    name: str
    phrases: tuple[str, ...]  # Any one of these identifies it.
    cause: str
    remedy: str
    fix: str = ""  # The fix that cures it; `remedy` is then the way round it without that fix.
    beside: tuple[str, ...] = ()  # If given, one of these must be in the text too.
    replaces: tuple[str, ...] = ()  # More general signatures that must keep quiet beside it.
    is_harmless: bool = False


def pip_install(requirements: Sequence[str]) -> str:
    return f"python -m pip install {shlex.join(requirements)}"
