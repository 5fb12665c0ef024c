"""Quick looks at the raw arguments of an eager call, for a rule's `eager_filter`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def mentions(*words: str) -> Callable[[Sequence[object]], bool]:
    """A filter for calls with one of these attribute values. Gradients pass them as bytes."""
    wanted = {*words, *(word.encode() for word in words)}
    return lambda arguments: any(isinstance(x, (str, bytes)) and x in wanted for x in arguments)


def attribute(arguments: Sequence[object], name: str) -> Any:
    """The attribute's value, or None."""
    for position, argument in enumerate(arguments):
        if isinstance(argument, str) and argument == name:
            return arguments[position + 1]
    return None


def is_dilated(arguments: Sequence[object]) -> bool:
    return max(attribute(arguments, "dilations") or [1]) > 1
