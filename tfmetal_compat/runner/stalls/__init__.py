"""Notices training that has stopped making progress."""

from __future__ import annotations


def __getattr__(name: str) -> object:
    if name != "StallWatchdog":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tfmetal_compat.install import keras_modules
    from tfmetal_compat.runner.stalls import callback

    return callback.class_for(keras_modules.current())
