"""Extra parts of a parity report, which the terminal and the HTML page both show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Section:
    title: str
    lines: Sequence[str] = ()  # Plain text: each view escapes it.
    html: str = ""  # Markup that follows the lines on the page. Its maker escapes users' text.
