"""3-D pooling and its gradients, channels-last, from 2-D pooling and elementwise ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes.conv3d import blocks, planar
from tfmetal_compat.fixes.conv3d.blocks import Block, Cost, Span
from tfmetal_compat.fixes.conv3d.geometry import Axis, Window, ceil_div
from tfmetal_compat.graph import op_defs
from tfmetal_compat.lowering.sizes import Size, known
from tfmetal_compat.runtime.rules import Attributes

# TensorFlow's CPU kernel gives a window's gradient to every value this close to its maximum.
_TIE = 1e-5


class Pool:
    def __init__(self, attrs: Attributes, sizes: Sequence[Size]) -> None:
        self._sizes = sizes
        self._axes = Window.of(attrs).axes(sizes, attrs["ksize"][1:4])
        self._depth = self._axes[0]
        self._volumes = [sizes, [sizes[0], *(axis.outputs for axis in self._axes), sizes[4]]]
        self._attrs_2d = {name: [1, *attrs[name][2:]] for name in ("ksize", "strides")}
        self._attrs_2d["padding"] = attrs["padding"]

    def maximum(self, image: tf.Tensor) -> tf.Tensor:
        def compute(block: Block) -> tf.Tensor:
            planes = _taps(block, image, self._depth, fill=-math.inf)
            return functools.reduce(tf.maximum, [self._pool("MaxPool", block, p) for p in planes])

        return self._forward(compute, image.dtype)

    def average(self, image: tf.Tensor) -> tf.Tensor:
        def compute(block: Block) -> tf.Tensor:
            share = self._share(block.depth, image.dtype)
            planes = _taps(block, image, self._depth)
            return tf.add_n([self._pool("AvgPool", block, each) * share for each in planes])

        return self._forward(compute, image.dtype)

    def average_gradient(self, grad: tf.Tensor) -> tf.Tensor:
        def backward(block: Block, taps: planar.Taps) -> tf.Tensor:
            starts = [taps.first_plane + tap * taps.plane_step for tap in range(taps.length)]
            planes = [block.planes(shares, Span(start, block.depth.length)) for start in starts]
            inputs = block.image_sizes(self._sizes), block.as_images(tf.add_n(planes))
            return op_defs.call("AvgPoolGrad", self._attrs_2d, *inputs)

        shares = grad * self._share(Span(0, self._depth.outputs), grad.dtype)
        cost = Cost(self._volumes, [3 * self._depth.stride, self._depth.window + 1], grad.dtype)
        return planar.spread(backward, self._sizes, self._depth, cost)

    def maximum_gradient(self, image: tf.Tensor, maxima: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
        """MaxPoolGrad breaks ties and MaxPool3DGrad does not, so this compares for itself."""
        depth = self._depth

        def compute(block: Block) -> tf.Tensor:
            values = block.planes(image, block.depth)
            first = (block.depth.first + depth.before) // depth.stride - _overlap(depth) + 1
            windows = Span(first, ceil_div(block.depth.length, depth.stride) + _overlap(depth))
            spans = [block.depth, *(Span(0, axis.size) for axis in self._axes[1:])]
            choices = [
                [_covering(axis, span, back, offset, image.dtype) for back in range(_overlap(axis))]
                for axis, span, offset in zip(self._axes, spans, (first, 0, 0))
            ]
            pair = [block.planes(each, windows) for each in (maxima, grad)]
            return _collect(values, pair, choices, None, None)

        cost = Cost(self._volumes * 2, [10, 2, 0, 0], image.dtype)  # It has two of each.
        return blocks.in_blocks(compute, Span(0, depth.size), cost)

    def _forward(self, compute: Any, dtype: tf.DType) -> tf.Tensor:
        cost = Cost(self._volumes, [self._depth.window, 2 * self._depth.window], dtype)
        return blocks.in_blocks(compute, Span(0, self._depth.outputs), cost)

    def _pool(self, op_type: str, block: Block, planes: tf.Tensor) -> tf.Tensor:
        return block.as_volume(op_defs.call(op_type, self._attrs_2d, block.as_images(planes)))

    def _share(self, outputs: Span, dtype: tf.DType) -> tf.Tensor:
        """One over the number of planes that each of these outputs averages; padding is none."""
        depth = self._depth
        if depth.padding == "VALID":
            return tf.constant(1 / depth.window, dtype)
        maths, positions = _positions(outputs, depth)
        start = positions * depth.stride - depth.before
        counts = maths.minimum(start + depth.window, depth.size) - maths.maximum(start, 0)
        return tf.cast(tf.reshape(1 / tf.cast(counts, tf.float32), [-1, 1, 1, 1]), dtype)


def _taps(block: Block, volume: tf.Tensor, depth: Axis, fill: float = 0) -> list[tf.Tensor]:
    """For each tap, the planes that the block's outputs read through it."""
    first = block.depth.first * depth.stride - depth.before
    spans = [Span(first + tap, block.depth.length) for tap in range(depth.window)]
    return [block.planes(volume, span, depth.stride, fill) for span in spans]


def _overlap(axis: Axis) -> int:
    """The most windows that cover one position."""
    return ceil_div(axis.window, axis.stride)


def _positions(span: Span, axis: Axis) -> tuple[Any, tf.Tensor]:
    """The span's positions, and the library that computes with them."""
    if known(*span, axis.size):
        return np, np.arange(span.first, span.first + span.length, dtype=np.int32)
    return tf, tf.range(span.first, span.first + span.length)


def _covering(
    axis: Axis, span: Span, back: int, offset: Size, dtype: tf.DType
) -> tuple[tf.Tensor, tf.Tensor]:
    """For each position, the `back`-th last window that starts by then, less `offset`, and how
    close to its maximum a value must be: negative if the window does not cover the position.
    """
    maths, positions = _positions(span, axis)
    window = (positions + axis.before) // axis.stride - back
    inside = positions + axis.before - window * axis.stride < axis.window
    covers = inside & (window >= 0) & (window < axis.outputs)
    index = maths.maximum(maths.minimum(window, axis.outputs - 1) - offset, 0)
    return index, tf.cast(maths.where(covers, np.float32(_TIE), np.float32(-1)), dtype)


def _collect(
    values: tf.Tensor,
    pair: list[tf.Tensor],
    choices: list[tf.Tensor],
    tie: tf.Tensor,
    total: tf.Tensor,
) -> tf.Tensor:
    """Adds to `total` the gradient from each choice of a window along each axis that is left."""
    if not choices:
        maxima, grad = pair
        share = tf.where(tf.abs(values - maxima) <= tie, grad, tf.zeros([], grad.dtype))
        return share if total is None else total + share
    for index, closeness in choices[0]:
        with tf.control_dependencies([] if total is None else [total]):  # One at a time.
            widened = [tf.gather(each, index, axis=4 - len(choices)) for each in pair]
        along = tf.reshape(closeness, [-1] + [1] * len(choices))
        tighter = along if tie is None else tf.minimum(tie, along)
        total = _collect(values, widened, choices[1:], tighter, total)
    return total
