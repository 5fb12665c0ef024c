"""The worst element of a comparison. Reports hold it, so it must load without NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Union

Scalar = Union[bool, int, float, str]


@dataclass(frozen=True)
class Element:
    """One value of a result, as each side computed it."""

    output: str
    index: tuple[int, ...]
    device: Scalar
    cpu: Scalar
    reference: Scalar
    allowed: float
