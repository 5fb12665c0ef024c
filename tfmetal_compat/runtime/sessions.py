"""TensorFlow 1 sessions, whose graphs never pass the execution hook."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.client import session
from tensorflow.python.eager import context

from tfmetal_compat._core import notices
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.graph import devices
from tfmetal_compat.runtime import plugin_pass


def watch(patches: Patches) -> None:
    def create(
        original: Callable[..., None],
        self: Any,
        target: Any = "",
        graph: Any = None,
        config: Any = None,
    ) -> None:
        if _may_use_metal(config):
            message = "a tf.compat.v1.Session gets none of the fixes"
            if plugin_pass.is_off():
                config = _without_fusion(config)
                message = (
                    "a tf.compat.v1.Session runs with the plugin's graph pass off, which keeps its "
                    "activations; it gets none of the other fixes"
                )
            notices.warn(f"{message}. Use tf.function to get them.", topic="session")
        original(self, target, graph, config)

    patches.wrap(session.BaseSession, "__init__", create)


def _may_use_metal(config: Any) -> bool:
    if config is not None and not isinstance(config, tf.compat.v1.ConfigProto):
        return False  # TensorFlow will say what is wrong with it.
    return (config is None or config.device_count.get("GPU", 1) > 0) and devices.has_metal()


def _without_fusion(config: Any) -> Any:
    result = tf.compat.v1.ConfigProto()
    result.CopyFrom(context.context().config if config is None else config)
    plugin_pass.turn_off_in(result)
    return result
