"""Fused batch normalization of volumes, which the plugin's kernel refuses.

Statistics are taken over all axes but the channels, so merging two of them changes nothing.
"""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.runtime.arguments import mentions
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

# Layout -> its flat twin, and the first of the two axes to merge.
_FLAT = {"NDHWC": ("NHWC", 0), "NCDHW": ("NCHW", 2)}
# Op -> how many of its first inputs are volumes.
_VOLUMES = {"FusedBatchNormV3": 1, "FusedBatchNormGradV3": 2}


def rules() -> RuleSet:
    return [Rule(_VOLUMES, _as_images, when=_is_volume, eager_filter=mentions(*_FLAT))]


def _is_volume(op: Op) -> bool:
    return op.attr("data_format") in _FLAT


def _as_images(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    layout, axis = _FLAT[op.attr("data_format")]
    count = _VOLUMES[op.type]
    images = [_merged(volume, axis) for volume in inputs[:count]]
    image, *statistics = op.rerun(*images, *inputs[count:], data_format=layout)
    return [tf.reshape(image, tf.shape(inputs[0])), *statistics]


def _merged(volume: tf.Tensor, axis: int) -> tf.Tensor:
    sizes = tf.split(tf.shape(volume), 5)
    sizes[axis : axis + 2] = [sizes[axis] * sizes[axis + 1]]
    return tf.reshape(volume, tf.concat(sizes, 0))


HOOKS = Hooks(rules=rules)
