"""Lets whoever runs a check follow it, and steer it round what crashed or hung before."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

Key = tuple[str, ...]  # The ops that run together, or the name of a whole program.
Accident = tuple[str, str]  # A status and a message.
WITH_FIXES = "(with the fixes)"  # Ends the key of each attempt that has them on.


class Watch:
    """This one only remembers. In a child process, `isolated` tells the parent too."""

    def __init__(self, accidents: Mapping[Key, Accident] | None = None) -> None:
        self.accidents = dict(accidents or {})

    def accident(self, key: Key) -> Accident | None:
        """What happened earlier to these ops, or to the last few of them."""
        tails = (key[start:] for start in range(len(key)))
        return next((self.accidents[tail] for tail in tails if tail in self.accidents), None)

    @contextlib.contextmanager
    def attempt(self, key: Key, patience: float = 1) -> Iterator[None]:
        """Surrounds work on the GPU. `patience` multiplies its time limit."""
        yield

    def progress(self, done: int, total: int, label: str) -> None:
        pass
