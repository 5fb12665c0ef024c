"""Records the ops that are running, so that a crash or a hang can be traced to them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Union

Key = tuple[str, ...]  # The ops that run together, or the name of a whole program.
Crash = tuple[str, str]  # "crash" or "timeout", and a message.
WITH_FIXES = "(with the fixes)"  # Ends the key of each attempt that has them on.


class Progress(NamedTuple):
    done: int
    total: int
    label: str


class Running(NamedTuple):
    key: Key  # Empty once the work on the GPU has ended.
    patience: float = 1  # Multiplies the time limit.


Event = Union[Progress, Running]


class Watch:
    """`crashes` are those of earlier processes, which need not be repeated."""

    def __init__(
        self,
        crashes: Mapping[Key, Crash] | None = None,
        tell: Callable[[Event], object] = lambda event: None,
    ) -> None:
        self.crashes, self._tell = dict(crashes or {}), tell

    def crash(self, key: Key) -> Crash | None:
        """What happened earlier to these ops, or to the last few of them."""
        tails = (key[start:] for start in range(len(key)))
        return next((self.crashes[tail] for tail in tails if tail in self.crashes), None)

    @contextlib.contextmanager
    def attempt(self, key: Key, patience: float = 1) -> Iterator[None]:
        """Surrounds work on the GPU."""
        self._tell(Running(key, patience))
        try:
            yield
        finally:
            self._tell(Running(()))

    def progress(self, done: int, total: int, label: str) -> None:
        self._tell(Progress(done, total, label))
