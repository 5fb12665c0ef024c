"""Changes to other packages' attributes that can be undone."""

from __future__ import annotations

import functools
from collections.abc import Callable

_MISSING = object()


class Patches:
    def __init__(self) -> None:
        self._undo_steps: list[Callable[[], object]] = []

    def set(self, owner: object, name: str, value: object) -> None:
        """Sets an attribute of a module or a class, new or not."""
        before = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)

        def restore() -> None:
            if vars(owner).get(name) is not value:
                return  # Someone has patched it since, and keeps theirs.
            if before is _MISSING:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

        self.on_undo(restore)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., object]) -> None:
        """Routes calls of a function or a method to `wrapper(original, *args, **kwargs)`."""
        original = getattr(owner, name)
        target = [functools.partial(wrapper, original)]

        @functools.wraps(original)
        def wrapped(*args: object, **kwargs: object) -> object:
            return target[0](*args, **kwargs)

        # AutoGraph would convert the wrapper from the original's source.
        wrapped.autograph_info__ = None  # type: ignore[attr-defined]
        self.set(owner, name, wrapped)
        # References that others have taken to `wrapped` go back to the original too.
        self.on_undo(lambda: target.__setitem__(0, original))

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo_steps.append(step)

    def undo(self) -> None:
        while self._undo_steps:
            self._undo_steps.pop()()
