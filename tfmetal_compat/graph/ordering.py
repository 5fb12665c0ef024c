"""An order in which the nodes of a graph can run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def in_order(wanted: Iterable[T], needs: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """These nodes and all that they need, each after its needs and otherwise as given."""
    done: set[T] = set()
    for root in wanted:
        path = {} if root in done else {root: iter(needs(root))}
        while path:
            node = next(reversed(path))
            missing = next((other for other in path[node] if other not in done), None)
            if missing in path:
                raise ValueError("the graph has a cycle")
            if missing is None:
                del path[node]
                done.add(node)
                yield node
            else:
                path[missing] = iter(needs(missing))
