"""TensorFlow 2.17 makes a plugin's last device-to-device stream its compute stream too.

A copy on that stream then waits for itself, and fails. The branch that a conditional did not take
and a loop's last turn make such copies. They use the first stream, so asking for two is the cure.
"""

from __future__ import annotations

import tensorflow as tf
from tensorflow.python.eager import context

from tfmetal_compat._core.patches import Patches

IS_AFFECTED = tf.__version__.startswith("2.17.")


def are_shared() -> bool:
    config = context.context()._config
    count = config.gpu_options.experimental.num_dev_to_dev_copy_streams if config else 0
    return IS_AFFECTED and count < 2


def separate(patches: Patches | None = None) -> None:
    """Streams are made once, so after the runtime has started this and its undo do nothing."""
    current = context.context()
    if current._initialized or not are_shared():
        return
    before, config = current._config, tf.compat.v1.ConfigProto()
    if before is not None:
        config.CopyFrom(before)
    config.gpu_options.experimental.num_dev_to_dev_copy_streams = 2
    current._config = config

    def undo() -> None:
        if not current._initialized and current._config is config:
            current._config = before

    if patches is not None:
        patches.on_undo(undo)
