"""The functions that are registered in TensorFlow's eager context."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

FunctionDef = Any
NodeDef = Any


def exists(name: str) -> bool:
    return bool(name) and context.context().has_function(name)


def names() -> set[str]:
    return set(context.context().list_function_names())


def fetch(name: str) -> FunctionDef:
    """A copy of the definition, free to be edited."""
    return context.context().get_function_def(name)


def register(definition: FunctionDef) -> None:
    context.context().add_function_def(definition)


def remove(name: str) -> None:
    # This runs from finalizers, also while Python shuts down and the context is gone.
    with contextlib.suppress(Exception):
        context.context().remove_function(name)


@contextlib.contextmanager
def tape_stopped() -> Iterator[None]:
    """Hides a block from gradient tapes and forward accumulators."""
    was_stopped = pywrap_tfe.TFE_Py_TapeSetIsStopped()
    pywrap_tfe.TFE_Py_TapeSetStopOnThread()
    try:
        yield
    finally:
        if not was_stopped:
            pywrap_tfe.TFE_Py_TapeSetRestartOnThread()
