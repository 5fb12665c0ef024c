"""TensorFlow 1 sessions, whose graphs never pass the execution hook."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable

import tensorflow as tf
from tensorflow.python.client import session
from tensorflow.python.eager import context

from tfmetal_compat._core import notices
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.graph import devices
from tfmetal_compat.runtime import plugin_pass

# What only the other fixes cure. A session that exports or freezes a graph runs none of it.
_AT_RISK = re.compile("CudnnRNN|Conv3D|StridedSliceGrad|FusedBatchNorm|Rng|RandomUniform$|Normal$")


def watch(patches: Patches) -> None:
    def create(
        original: Callable[..., None],
        self: session.BaseSession,
        target: str = "",
        graph: tf.Graph | None = None,
        config: tf.compat.v1.ConfigProto | None = None,
    ) -> None:
        on_metal = _may_use_metal(config)
        if on_metal and plugin_pass.is_off():
            config = _without_fusion(config)
        original(self, target, graph, config)
        if on_metal:
            unwarned.add(self)

    def run(
        original: Callable[..., object], self: session.BaseSession, *args: object, **more: object
    ) -> object:
        if self in unwarned:
            unwarned.discard(self)
            _warn(self.graph)
        return original(self, *args, **more)

    unwarned: weakref.WeakSet[session.BaseSession] = weakref.WeakSet()
    patches.wrap(session.BaseSession, "__init__", create)
    patches.wrap(session.BaseSession, "run", run)


def _warn(graph: tf.Graph) -> None:
    message = "a tf.compat.v1.Session gets none of the fixes"
    if plugin_pass.is_off():
        if not any(_AT_RISK.search(op.type) for op in graph.get_operations()):
            return
        message = "a tf.compat.v1.Session keeps its activations, but gets none of the other fixes"
    notices.warn(f"{message}. Use tf.function to get them.", topic="session")


def _may_use_metal(config: object) -> bool:
    if config is not None and not isinstance(config, tf.compat.v1.ConfigProto):
        return False  # TensorFlow will say what is wrong with it.
    return (config is None or config.device_count.get("GPU", 1) > 0) and devices.has_metal()


def _without_fusion(config: tf.compat.v1.ConfigProto | None) -> tf.compat.v1.ConfigProto:
    result = tf.compat.v1.ConfigProto()
    result.CopyFrom(context.context().config if config is None else config)
    plugin_pass.turn_off_in(result)
    return result
