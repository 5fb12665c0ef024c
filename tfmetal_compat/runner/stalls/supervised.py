"""Watches an unedited script for `run --restart`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from tfmetal_compat._core import import_hooks, notices
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.install import keras_modules
from tfmetal_compat.runner.stalls import monitor


def watch(min_seconds: float, on_stall: Callable[[], None]) -> None:
    """Gives each `fit`, `evaluate` and `predict` a watchdog. One more covers custom loops."""
    monitor.supervisor = on_stall
    rest = monitor.Monitor(None, min_seconds=min_seconds, factor=monitor.FACTOR, end_process=True)
    import_hooks.after_import("tensorflow", rest.start)
    for name in keras_modules.NAMES:
        import_hooks.after_import(name, functools.partial(_join_callbacks, name, min_seconds))


def _join_callbacks(name: str, min_seconds: float) -> None:
    from tfmetal_compat.runner.stalls import callback

    keras = sys.modules[name]

    def with_watchdog(
        original: Callable[..., None],
        self: Any,
        callbacks: Any = None,
        *rest: object,
        **named: Any,
    ) -> None:
        given = list(callbacks) if isinstance(callbacks, (list, tuple)) else [callbacks]
        given = [each for each in given if each is not None]
        if not any(isinstance(each, callback.Watchdog) for each in given):
            given.insert(0, callback.class_for(keras)(min_seconds=min_seconds))
        original(self, given, *rest, **named)
        resumes = any(isinstance(each, keras.callbacks.BackupAndRestore) for each in self.callbacks)
        if (named.get("epochs") or 1) > 1 and not resumes:
            notices.inform(
                "this `fit` has no keras.callbacks.BackupAndRestore, so a restart begins again "
                "at its first epoch."
            )

    Patches().wrap(keras.callbacks.CallbackList, "__init__", with_watchdog)
