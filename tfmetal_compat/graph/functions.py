"""The functions that are registered in TensorFlow's eager context."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.framework.cpp_shape_inference_pb2 import CppShapeInferenceResult
from tensorflow.python.saved_model import loader_impl

if TYPE_CHECKING:
    from typing_extensions import TypeAlias

__all__ = ["FunctionDef", "NodeDef"]

# What TensorFlow knows of a resource, and of each tensor in it.
HandleData: TypeAlias = CppShapeInferenceResult.HandleData
ShapeAndType: TypeAlias = CppShapeInferenceResult.HandleShapeAndType


def exists(name: str) -> bool:
    return bool(name) and context.context().has_function(name)


def names() -> set[str]:
    return set(context.context().list_function_names())


def fetch(name: str) -> FunctionDef:
    """A copy of the definition, free to be edited."""
    return context.context().get_function_def(name)


def api_of(name: str) -> str:
    """What the function implements. The garbage collector may remove it at any time."""
    try:
        return fetch(name).attr["api_implements"].s.decode()
    except tf.errors.NotFoundError:
        return ""


def register(definition: FunctionDef) -> None:
    context.context().add_function_def(definition)


def remove(name: str) -> None:
    # This runs from finalizers, also while Python shuts down and the context is gone.
    with contextlib.suppress(Exception):
        context.context().remove_function(name)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hides a block from gradient tapes, forward accumulators and `enable_check_numerics`."""
    thread = context.context()._thread_local_data
    callbacks, thread.op_callbacks = thread.op_callbacks, []
    was_stopped = pywrap_tfe.TFE_Py_TapeSetIsStopped()
    pywrap_tfe.TFE_Py_TapeSetStopOnThread()
    try:
        yield
    finally:
        thread.op_callbacks = callbacks
        if not was_stopped:
            pywrap_tfe.TFE_Py_TapeSetRestartOnThread()


@contextlib.contextmanager
def gradient_tape() -> Iterator[tf.GradientTape]:
    """A tape that also records inside `unobserved`."""
    was_stopped = pywrap_tfe.TFE_Py_TapeSetIsStopped()
    pywrap_tfe.TFE_Py_TapeSetRestartOnThread()
    try:
        with tf.GradientTape() as tape:
            yield tape
    finally:
        if was_stopped:
            pywrap_tfe.TFE_Py_TapeSetStopOnThread()


def anonymous_name() -> str:
    """The `shared_name` of a resource that is new at each run, and freed with its handle."""
    return context.anonymous_name()


def seeding() -> object:
    """An object that each `tf.random.set_seed` replaces."""
    return getattr(context.context(), "_rng", None)


def read_saved_model(folder: Path) -> SavedModel:
    return loader_impl.parse_saved_model(str(folder))
