"""Routes TensorFlow's eager executions through the engine.

TensorFlow looks these functions up on `pywrap_tfe` at each call, so replacing them reaches every
op and function, also those that were imported or traced earlier.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.runtime import plugin_pass
from tfmetal_compat.runtime.engine import Engine

# Gets the name of each op or function that has run, and its outputs.
Observer = Callable[[str, Any], None]
observers: list[Observer] = []


class _Thread(threading.local):
    suspended = False


_thread = _Thread()


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """What this thread runs inside the block reaches the device raw."""
    before, _thread.suspended = _thread.suspended, True
    try:
        yield
    finally:
        _thread.suspended = before


def _observed(name: Any, outputs: Any) -> Any:
    for observer in observers:
        observer(name if isinstance(name, str) else name.decode(), outputs)
    return outputs


class Hook:
    """Calls `start` at the first execution, which then sets `engine` or undoes the patches."""

    def __init__(self, start: Callable[[], None]) -> None:
        self.engine: Engine | None = None
        self._start: Callable[[], None] | None = start
        # Ops that may stay on the fast path, which never reaches `_execute`.
        self._untouched: set[str] = set()

    def install(self, patches: Patches) -> None:
        wrappers = {
            "TFE_Py_FastPathExecute": self._fast_path,
            "TFE_Py_Execute": self._execute,
            "TFE_Py_ExecuteCancelable": self._execute,
            "TFE_ContextRemoveFunction": self._remove_function,
        }
        patches.on_undo(self._stop)
        for name, wrap in wrappers.items():
            patches.set(pywrap_tfe, name, wrap(getattr(pywrap_tfe, name)))

    def _stop(self) -> None:
        engine, self.engine, self._start = self.engine, None, None
        if engine is not None:
            engine.twins.clear()

    def _current_engine(self) -> Engine | None:
        start = self._start
        if self.engine is None and start is not None:
            context.ensure_initialized()
            start()
        return None if _thread.suspended else self.engine

    def _fast_path(self, original: Callable[..., Any]) -> Callable[..., Any]:
        untouched = self._untouched

        def fast_path(*arguments: Any) -> Any:
            op = arguments[1]
            if op in untouched and not observers:
                return original(*arguments)
            engine = self._current_engine()
            if engine is not None:
                if not engine.wants(op):
                    untouched.add(op)
                elif engine.wants_call(op, arguments[3:]):
                    raise core._FallbackException
            return _observed(op, original(*arguments))

        return fast_path

    def _execute(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def execute(
            handle: Any, device: str, name: Any, inputs: Any, attrs: Any, *rest: Any
        ) -> Any:
            engine = self.engine
            if (
                engine is not None
                and engine.twins.unchanged.get(name) == device
                and not (observers or plugin_pass.is_off)
            ):
                return original(handle, device, name, inputs, attrs, *rest)

            def run(target: Any, target_attrs: Any) -> Any:
                if engine is not None:  # Late, since making a twin can settle the route.
                    target_attrs = plugin_pass.adjusted(target_attrs)
                return _observed(
                    target, original(handle, device, target, inputs, target_attrs, *rest)
                )

            engine = self._current_engine()
            if engine is None:
                return run(name, attrs)
            return engine.execute(run, device, name, inputs, attrs)

        return execute

    def _remove_function(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def remove_function(handle: Any, name: Any) -> Any:
            engine = self.engine
            if engine is not None:
                engine.twins.forget(name if isinstance(name, str) else name.decode())
            return original(handle, name)

        return remove_function
