"""Conv3D and its gradients as Conv2D.

The planes that the kernel's depth taps read are joined along the channels, and so are the taps.
scripts/benchmark_conv3d_proxy.py compares this with the other ways.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfmetal_compat.fixes.conv3d import blocks, convolvers
from tfmetal_compat.fixes.conv3d.blocks import Block, Cost, Span
from tfmetal_compat.fixes.conv3d.geometry import Axis, Window, ceil_div, clamp, concat
from tfmetal_compat.lowering.sizes import Size, known, sizes_of


class Taps(NamedTuple):
    """Evenly spaced taps, and where the planes of the gradient that pass through them begin."""

    first: int
    step: int
    length: Size
    first_plane: Size
    plane_step: int


def spread(
    backward: Callable[[Block, Taps], tf.Tensor], sizes: Sequence[Size], depth: Axis, cost: Cost
) -> tf.Tensor:
    """The gradient of an input of these sizes, without StridedSliceGrad or a scatter.

    The padded input is taken one stride at a time. Planes at the same place within a stride are
    read through the same taps, from which `backward` makes their images.
    """
    step = depth.stride // math.gcd(depth.stride, depth.dilation)

    def phase(block: Block, place: int) -> tf.Tensor:
        tap = next(
            (tap for tap in range(step) if tap * depth.dilation % depth.stride == place), None
        )
        if tap is None or (tap > 0 and tap >= depth.window):
            return tf.zeros(block.image_sizes(sizes), cost.dtype)
        plane = block.depth.first - tap * depth.dilation // depth.stride
        plane_step = -step * depth.dilation // depth.stride
        return backward(
            block, Taps(tap, step, ceil_div(depth.window - tap, step), plane, plane_step)
        )

    def compute(block: Block) -> tf.Tensor:
        if depth.stride == 1:
            return block.as_volume(phase(block, 0))
        woven = tf.concat([phase(block, place)[:, None] for place in range(depth.stride)], 1)
        samples, length = block.samples.length, block.depth.length * depth.stride
        woven = tf.reshape(woven, [samples, length, *sizes[2:]])
        offset = block.depth.first * depth.stride - depth.before
        start, stop = clamp(-offset, 0, length), clamp(depth.size - offset, 0, length)
        return Block(Span(0, samples), block.depth).planes(woven, Span(start, stop - start))

    first = depth.before // depth.stride
    end = ceil_div(depth.before + depth.size, depth.stride)
    return blocks.in_blocks(compute, Span(first, end - first), cost)


class Planar:
    """A `convolvers.Convolver`. For `input_gradient` with a depth stride, the kernel's depth must
    be known.
    """

    def __init__(self, window: Window) -> None:
        self._window = window
        self._planes = convolvers.for_window(window.without_depth)
        self._folds = math.prod(window.dilations[1:])

    def forward(self, image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        _, height, width, inputs, outputs = sizes = sizes_of(kernel, 5)
        depth, cost = self._plan(image, sizes)
        joined = tf.reshape(tf.transpose(kernel, [1, 2, 0, 3, 4]), [height, width, -1, outputs])

        def compute(block: Block) -> tf.Tensor:
            images = _joined_taps(block, image, depth, inputs)
            return block.as_volume(self._planes.forward(images, joined))

        return blocks.in_blocks(compute, Span(0, depth.outputs), cost)

    def input_gradient(
        self, sizes: Sequence[Size], kernel: tf.Tensor, grad: tf.Tensor
    ) -> tf.Tensor:
        window, height, width, inputs, outputs = kernel_sizes = sizes_of(kernel, 5)
        depth = self._window.axes(sizes, kernel_sizes)[0]

        def backward(block: Block, own: Taps) -> tf.Tensor:
            grads = _joined(block, grad, own.first_plane, 1, own.plane_step, own.length, outputs)
            chosen = kernel if own.step == 1 else kernel[own.first :: own.step]
            joined = tf.reshape(tf.transpose(chosen, [1, 2, 3, 0, 4]), [height, width, inputs, -1])
            return self._planes.input_gradient(block.image_sizes(sizes), joined, grads)

        made = 1 if depth.stride == 1 else 3 * depth.stride
        cost = self._cost([sizes, sizes_of(grad, 5)], [made, 2 * window], grad.dtype)
        return spread(backward, sizes, depth, cost)

    def filter_gradient(
        self, image: tf.Tensor, sizes: Sequence[Size], grad: tf.Tensor
    ) -> tf.Tensor:
        depth, cost = self._plan(image, sizes)
        window, height, width, inputs, outputs = sizes

        def compute(block: Block) -> tf.Tensor:
            images = _joined_taps(block, image, depth, inputs)
            grads = block.as_images(block.planes(grad, block.depth))
            joined_sizes = [height, width, window * inputs, outputs]
            return self._planes.filter_gradient(images, joined_sizes, grads)

        joined = blocks.in_blocks(compute, Span(0, depth.outputs), cost, add=True)
        by_tap = tf.reshape(joined, [height, width, window, inputs, outputs])
        return tf.transpose(by_tap, [2, 0, 1, 3, 4])

    def _plan(self, image: tf.Tensor, kernel_sizes: Sequence[Size]) -> tuple[Axis, Cost]:
        sizes = sizes_of(image, 5)
        axes = self._window.axes(sizes, kernel_sizes)
        result = [sizes[0], *(axis.outputs for axis in axes), kernel_sizes[4]]
        return axes[0], self._cost([sizes, result], [2 * axes[0].window, 1], image.dtype)

    def _cost(self, volumes: list[Sequence[Size]], copies: list[int], dtype: tf.DType) -> Cost:
        if self._folds > 1:  # Dilation pads and reorders both sides, at stride 1.
            copies = [each * 2 * math.prod(self._window.strides[1:]) for each in copies]
        return Cost(volumes, copies, dtype, self._folds)


def _joined_taps(block: Block, image: tf.Tensor, depth: Axis, channels: Size) -> tf.Tensor:
    first = block.depth.first * depth.stride - depth.before
    return _joined(block, image, first, depth.stride, depth.dilation, depth.window, channels)


def _joined(
    block: Block,
    volume: tf.Tensor,
    first: Size,
    step: int,
    tap_step: int,
    count: Size,
    channels: Size,
) -> tf.Tensor:
    """Images whose channels are those of the planes `first + row * step + tap * tap_step`."""
    rows, sizes = block.depth.length, block.image_sizes(sizes_of(volume, 5))
    if known(count):
        spans = [Span(first + tap * tap_step, rows) for tap in range(count)]
        joined = concat([block.planes(volume, span, step) for span in spans], 4)
    else:  # As in the gradient of a loop, where TensorFlow no longer knows the kernel's shape.
        reach = (count - 1) * abs(tap_step)
        back = reach if tap_step < 0 else 0
        planes = block.planes(volume, Span(first - back, rows * step + reach))
        index = back + tf.range(rows)[:, None] * step + tf.range(count) * tap_step
        by_tap = tf.gather(planes, tf.reshape(index, [-1]), axis=1)
        joined = tf.transpose(tf.reshape(by_tap, [sizes[0], count, *sizes[1:]]), [0, 2, 3, 1, 4])
    # With the kernel's channels, not the volume's: groups must raise, for Conv2D would mix them.
    return tf.reshape(joined, [*sizes[:3], count * channels])
