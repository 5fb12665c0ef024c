"""Keras 3's BatchNormalization in training: two launches, where its own code takes 39."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

import tensorflow as tf

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes import kernel_cache, plugin_ops
from tfmetal_compat.graph import devices
from tfmetal_compat.lowering.sizes import sizes_of

if TYPE_CHECKING:
    from keras.layers import BatchNormalization

_OP = "FusedBatchNormV3"


def install(patches: Patches, keras: ModuleType) -> None:
    stock = keras.layers.BatchNormalization

    def call(
        original: Callable[..., tf.Tensor],
        layer: BatchNormalization,
        inputs: tf.Tensor,
        training: bool | None = None,
        mask: tf.Tensor | None = None,
    ) -> tf.Tensor:
        is_plain = training is True and mask is None and type(layer)._moments is stock._moments
        if is_plain and _suits(layer, inputs):
            image, layout = _as_image(inputs, layer.axis % inputs.shape.rank)
            if kernel_cache.claim(layer.epsilon, image.shape):
                y = _train(layer, image, layout)
                is_same = y.shape.rank == inputs.shape.rank and layer.axis % 4 in (1, 3)
                y = y if is_same else tf.reshape(y, sizes_of(inputs, inputs.shape.rank))
                return tf.cast(y, layer.compute_dtype)
        return original(layer, inputs, training=training, mask=mask)

    patches.wrap(stock, "call", call)


def _suits(layer: BatchNormalization, inputs: tf.Tensor) -> bool:
    if not layer.trainable or layer.synchronized or getattr(layer, "renorm", False):
        return False
    if not isinstance(inputs, tf.Tensor) or inputs.dtype == tf.float64 or not inputs.shape.rank:
        return False
    if layer.moving_mean.dtype != "float32" or not isinstance(layer.epsilon, float):
        return False
    device = getattr(layer.moving_mean.value, "device", "")
    if devices.type_of(device) != "GPU" or devices.scope_is_cpu() or 0 in inputs.shape:
        return False
    return plugin_ops.is_right(_OP)


def _as_image(inputs: tf.Tensor, axis: int) -> tuple[tf.Tensor, str]:
    rank, x = inputs.shape.rank, tf.cast(inputs, tf.float32)
    layout = "NHWC" if axis == rank - 1 else "NCHW"
    if rank == 4 and axis in (1, 3):
        return x, layout
    sizes = sizes_of(x, rank)
    before, after = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])
    shape = [before, 1, 1, sizes[axis]] if layout == "NHWC" else [before, sizes[axis], after, 1]
    return tf.reshape(x, shape), layout


def _train(layer: BatchNormalization, x: tf.Tensor, layout: str) -> tf.Tensor:
    sizes = sizes_of(x, 4)
    channels, count = sizes.pop(layout.index("C")), math.prod(sizes)

    def vector(weight: object, default: float) -> tf.Tensor:
        if weight is None:
            return tf.fill([channels], default)
        return tf.cast(tf.convert_to_tensor(weight), tf.float32)

    nothing = tf.constant([])
    y, mean, unbiased, *_ = tf.raw_ops.FusedBatchNormV3(
        x=x,
        scale=vector(layer.gamma if layer.scale else None, 1.0),
        offset=vector(layer.beta if layer.center else None, 0.0),
        mean=nothing,
        variance=nothing,
        epsilon=layer.epsilon,
        data_format=layout,
    )
    variance = unbiased * (1 - 1 / tf.cast(count, tf.float32))
    for moving, batch in (layer.moving_mean, mean), (layer.moving_variance, variance):
        moving.assign(vector(moving, 0.0) * layer.momentum + batch * (1.0 - layer.momentum))
    return y
