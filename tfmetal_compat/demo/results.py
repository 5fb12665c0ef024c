"""What a job of the demo sends back from its child process."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Attempt:
    verdict: Literal["right", "wrong", "fails"]
    detail: str
    curve: list[float] = field(default_factory=list)  # The sine fit's predictions, from -pi to pi.

    @property
    def is_right(self) -> bool:
        return self.verdict == "right"
