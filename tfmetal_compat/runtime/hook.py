"""Routes TensorFlow's eager executions through the engine.

TensorFlow looks these functions up on `pywrap_tfe` at each call, so replacing them reaches every
op and function, also those that were imported or traced earlier.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core, execute

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.runtime.engine import Attrs, Engine, Name, Outputs


class _Thread(threading.local):
    suspended = False


_thread = _Thread()


def is_suspended() -> bool:
    return _thread.suspended


@contextlib.contextmanager
def suspended(suspend: bool = True) -> Iterator[None]:
    """No rule applies to what this thread runs inside the block."""
    before, _thread.suspended = _thread.suspended, suspend
    try:
        yield
    finally:
        _thread.suspended = before


class Hook:
    """Calls `start` at the first execution, which then sets `engine` or undoes the patches."""

    def __init__(self, start: Callable[[], None]) -> None:
        self.engine: Engine | None = None
        self._start: Callable[[], None] | None = start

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
        patches.wrap(execute, "args_to_matching_eager", _convert_as_the_fast_path_does)

    def _stop(self) -> None:
        self.engine = self._start = None

    def _current_engine(self) -> Engine | None:
        start = self._start
        if self.engine is None and start is not None:
            context.ensure_initialized()
            start()
        return None if _thread.suspended else self.engine

    def _fast_path(self, original: Callable[..., object]) -> Callable[..., object]:
        def fast_path(*arguments: Any) -> object:
            op, engine = arguments[1], self.engine
            if engine is None or op not in engine.untouched:
                engine = self._current_engine()
                if engine is not None and engine.wants(op, arguments[3:]):
                    raise core._FallbackException  # The op's wrapper then calls `_execute`.
            return original(*arguments)

        return fast_path

    def _execute(self, original: Callable[..., Outputs]) -> Callable[..., Outputs]:
        def execute(
            handle: object,
            device: str,
            name: Name,
            inputs: Sequence[tf.Tensor],
            attrs: Attrs,
            *rest: object,
        ) -> Outputs:
            engine = self.engine
            if engine is None or _thread.suspended:
                engine = self._current_engine()
                if engine is None:
                    return original(handle, device, name, inputs, attrs, *rest)
            attrs = engine.adjusted(attrs)
            if engine.functions.unchanged.get(name) == device:
                return original(handle, device, name, inputs, attrs, *rest)

            def run(name: Name, inputs: Sequence[tf.Tensor], attrs: Attrs) -> Outputs:
                return original(handle, device, name, inputs, attrs, *rest)

            return engine.execute(run, device, name, inputs, attrs)

        return execute

    def _remove_function(self, original: Callable[..., object]) -> Callable[..., object]:
        def remove_function(handle: object, name: Name) -> object:
            engine = self.engine
            if engine is not None:
                engine.functions.forget(name if isinstance(name, str) else name.decode())
            return original(handle, name)

        return remove_function


def _convert_as_the_fast_path_does(
    original: Callable[..., object], values: Iterable[object], *rest: object, **options: object
) -> object:
    """There a variable sets the dtype for the arrays and numbers beside it, as a tensor does."""
    read = [tf.convert_to_tensor(x) if isinstance(x, tf.Variable) else x for x in values]
    return original(read, *rest, **options)
