"""Ops that move an image's pixels about, from ops that the plugin has."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfmetal_compat.graph import devices, op_defs
from tfmetal_compat.lowering.sizes import sizes_of
from tfmetal_compat.runtime.rules import Attributes


def space_to_batch(x: tf.Tensor, block: Sequence[int], widths: tf.Tensor) -> tf.Tensor:
    rank, count = x.shape.rank, len(block)
    x = tf.pad(x, tf.pad(widths, [[1, rank - count - 1], [0, 0]]))
    batch, *sizes = sizes_of(x, rank)
    coarse = [size // step for size, step in zip(sizes, block)]
    pairs = [size for pair in zip(coarse, block) for size in pair]
    x = tf.reshape(x, [batch, *pairs, math.prod(sizes[count:])])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return tf.reshape(tf.transpose(x, order), [batch * math.prod(block), *coarse, *sizes[count:]])


def batch_to_space(x: tf.Tensor, block: Sequence[int], crops: tf.Tensor) -> tf.Tensor:
    rank, count = x.shape.rank, len(block)
    samples, *sizes = sizes_of(x, rank)
    batch = samples // math.prod(block)
    x = tf.reshape(x, [*block, batch, *sizes[:count], math.prod(sizes[count:])])
    pairs = [axis for index in range(count) for axis in (count + 1 + index, index)]
    fine = [size * step for size, step in zip(sizes, block)]
    x = tf.reshape(tf.transpose(x, [count, *pairs, 2 * count + 1]), [batch, *fine, *sizes[count:]])
    cuts = [slice(crops[axis, 0], fine[axis] - crops[axis, 1]) for axis in range(count)]
    return x[(slice(None), *cuts)]


def resize_gradient(
    forward: str, attrs: Attributes, upstream: tf.Tensor, sizes: Sequence[int]
) -> tf.Tensor:
    """Resizing is linear along each axis, so its gradient is a product for each."""
    for axis, size in enumerate(sizes, 1):
        weights = _weights(forward, attrs, size, upstream.shape[axis])
        shape = sizes_of(upstream, 4)
        flat = [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]
        product = tf.matmul(tf.constant(weights[None], upstream.dtype), tf.reshape(upstream, flat))
        upstream = tf.reshape(product, [*shape[:axis], size, *shape[axis + 1 :]])
    return upstream


def resize_nearest(attrs: Attributes, image: tf.Tensor, sizes: Sequence[int]) -> tf.Tensor:
    for axis, size in enumerate(sizes, 1):
        sources = _weights("ResizeNearestNeighbor", attrs, image.shape[axis], size).argmax(0)
        image = tf.gather(image, sources.astype(np.int32), axis=axis)
    return image


def _weights(op: str, attrs: Attributes, before: int, after: int) -> np.ndarray:
    """What each pixel gives to each new one, as the CPU's kernel has it."""
    with tf.init_scope(), tf.device(devices.CPU):
        units = tf.constant(np.eye(before, dtype=np.float32)[:, :, None, None])
        return op_defs.call(op, attrs, units, tf.constant([after, 1])).numpy()[:, :, 0, 0]
