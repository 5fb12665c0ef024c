"""A channels-last convolution and its two gradients, in 2-D or 3-D, from TensorFlow's own ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

import tensorflow as tf

from tfmetal_compat.fixes.conv3d.geometry import Axis, Window, ceil_div, larger, pad
from tfmetal_compat.graph import op_defs
from tfmetal_compat.lowering.sizes import Size, listed_sizes, sizes_of
from tfmetal_compat.runtime.rules import Attributes

OPS = {
    4: ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"),
    5: ("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
}


class Convolver(Protocol):
    def forward(self, image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor: ...

    def input_gradient(
        self, sizes: Sequence[Size], kernel: tf.Tensor, grad: tf.Tensor
    ) -> tf.Tensor: ...

    def filter_gradient(
        self, image: tf.Tensor, sizes: Sequence[Size], grad: tf.Tensor
    ) -> tf.Tensor: ...


def apply(
    convolver: Convolver, op_type: str, inputs: Sequence[tf.Tensor], result: Sequence[int | None]
) -> tf.Tensor:
    """Runs one of the three 3-D ops. `result` is what is known of the result's shape."""
    if op_type == "Conv3D":
        return convolver.forward(*inputs)
    first, second, grad = inputs
    if op_type == "Conv3DBackpropInputV2":
        return convolver.input_gradient(listed_sizes(first, result), second, grad)
    return convolver.filter_gradient(first, listed_sizes(second, result), grad)


def for_window(window: Window) -> Convolver:
    return Dilated(window) if max(window.dilations) > 1 else Plain(window)


class Plain:
    """The stock ops, without dilation."""

    def __init__(self, window: Window) -> None:
        self._ops = OPS[window.rank]
        self._attrs: Attributes = {"strides": [1, *window.strides, 1]}
        self._attrs["padding"] = window.padding

    def forward(self, image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return op_defs.call(self._ops[0], self._attrs, image, kernel)

    def input_gradient(
        self, sizes: Sequence[Size], kernel: tf.Tensor, grad: tf.Tensor
    ) -> tf.Tensor:
        return op_defs.call(self._ops[1], self._attrs, list(sizes), kernel, grad)

    def filter_gradient(
        self, image: tf.Tensor, sizes: Sequence[Size], grad: tf.Tensor
    ) -> tf.Tensor:
        return op_defs.call(self._ops[2], self._attrs, image, list(sizes), grad)


class Dilated:
    """Dilation, which the CPU's kernels refuse.

    With dilation d, positions that are equal modulo d meet only each other. Each such class becomes
    a sample of its own, and is convolved without dilation. Strides then pick from the result.
    """

    def __init__(self, window: Window) -> None:
        self._window, self._rank = window, window.rank
        ones = [1] * len(window.strides)
        self._plain = Plain(Window(ones, ones, "VALID"))

    def forward(self, image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        axes = self._window.axes(sizes_of(image, self._rank), sizes_of(kernel, self._rank))
        dense = self._unfold(self._plain.forward(self._fold_image(image, axes), kernel))
        picks = [slice(0, axis.outputs * axis.stride, axis.stride) for axis in axes]
        return dense[(slice(None), *picks)]

    def input_gradient(
        self, sizes: Sequence[Size], kernel: tf.Tensor, grad: tf.Tensor
    ) -> tf.Tensor:
        axes = self._window.axes(sizes, sizes_of(kernel, self._rank))
        samples = sizes[0] * math.prod(self._window.dilations)
        folded = [samples, *(_padded(axis) // axis.dilation for axis in axes), sizes[-1]]
        padded = self._plain.input_gradient(folded, kernel, self._fold_gradient(grad, axes))
        return tf.slice(self._unfold(padded), [0, *(axis.before for axis in axes), 0], list(sizes))

    def filter_gradient(
        self, image: tf.Tensor, sizes: Sequence[Size], grad: tf.Tensor
    ) -> tf.Tensor:
        axes = self._window.axes(sizes_of(image, self._rank), sizes)
        image, grad = self._fold_image(image, axes), self._fold_gradient(grad, axes)
        return self._plain.filter_gradient(image, sizes, grad)

    def _fold_image(self, image: tf.Tensor, axes: Sequence[Axis]) -> tf.Tensor:
        widths = [(axis.before, _padded(axis) - axis.before - axis.size) for axis in axes]
        return self._fold(pad(image, [(0, 0), *widths, (0, 0)]))

    def _fold_gradient(self, grad: tf.Tensor, axes: Sequence[Axis]) -> tf.Tensor:
        """Puts each value where its window starts, with zeros between."""
        for index, axis in enumerate(axes, 1):
            if axis.stride > 1:
                sizes = sizes_of(grad, self._rank)
                sizes[index] *= axis.stride
                widths = [(0, 0)] * (self._rank + 1)
                widths[index + 1] = (0, axis.stride - 1)
                grad = tf.reshape(pad(tf.expand_dims(grad, index + 1), widths), sizes)
        widths = [(0, _padded(axis) - axis.reach + 1 - axis.outputs * axis.stride) for axis in axes]
        return self._fold(pad(grad, [(0, 0), *widths, (0, 0)]))

    def _fold(self, image: tf.Tensor) -> tf.Tensor:
        """SpaceToBatch, which the plugin lacks. One axis at a time keeps the rank low."""
        for index, dilation in enumerate(self._window.dilations, 1):
            if dilation > 1:
                sizes = sizes_of(image, self._rank)
                sizes[index] //= dilation
                image = tf.reshape(image, [*sizes[: index + 1], dilation, *sizes[index + 1 :]])
                others = [axis for axis in range(self._rank + 1) if axis != index + 1]
                image = tf.transpose(image, [index + 1, *others])
                image = tf.reshape(image, [sizes[0] * dilation, *sizes[1:]])
        return image

    def _unfold(self, image: tf.Tensor) -> tf.Tensor:
        for index, dilation in reversed(list(enumerate(self._window.dilations, 1))):
            if dilation > 1:
                sizes = sizes_of(image, self._rank)
                sizes[0] //= dilation
                order = [*range(1, index + 2), 0, *range(index + 2, self._rank + 1)]
                image = tf.transpose(tf.reshape(image, [dilation, *sizes]), order)
                sizes[index] *= dilation
                image = tf.reshape(image, sizes)
        return image


def _padded(axis: Axis) -> Size:
    """A multiple of the dilation that holds the input, its padding and a whole last stride."""
    needed = larger(axis.before + axis.size, axis.outputs * axis.stride + axis.reach - 1)
    return ceil_div(needed, axis.dilation) * axis.dilation
