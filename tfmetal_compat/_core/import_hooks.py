"""Runs code around another package's import, without importing it."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[[], contextlib.AbstractContextManager[Any]]

_hooks: dict[str, list[Hook]] = {}
_finished: set[str] = set()


def around_import(name: str, hook: Hook) -> Callable[[], None]:
    """Enters `hook()` whenever the module's body runs. Returns the function that stops this."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _hooks.setdefault(name, []).append(hook)
    return lambda: _hooks[name].remove(hook)


def after_import(name: str, callback: Callable[[], object]) -> Callable[[], None]:
    """Calls back once the module's body has run. Returns the function that stops this."""

    @contextlib.contextmanager
    def hook() -> Any:
        yield
        callback()

    return around_import(name, hook)


def loaded(name: str) -> ModuleType | None:
    """The module, if its body has run to the end."""
    module = sys.modules.get(name)
    in_progress = getattr(getattr(module, "__spec__", None), "_initializing", False)
    return None if in_progress and name not in _finished else module


class _Loader:
    """Stands in for the real loader until the module runs, then leaves no trace."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        _finished.discard(name)
        with contextlib.ExitStack() as stack:
            for hook in list(_hooks.get(name, ())):
                stack.enter_context(hook())
            self._loader.exec_module(module)
            _finished.add(name)


class _Finder(threading.local):
    asking_others = False  # Another hook of this kind may ask us back.

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _hooks.get(name) or self.asking_others:
            return None
        self.asking_others = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self.asking_others = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


_FINDER = _Finder()
