"""Conv3D and its gradients as Conv2D.

The planes that the kernel's depth taps read are joined along the channels, and so are the taps.
scripts/bench_conv3d_proxy.py compares this with the other ways.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfmetal_compat.fixes.conv3d import blocks, convolvers
from tfmetal_compat.fixes.conv3d.blocks import Block, Cost, Span
from tfmetal_compat.fixes.conv3d.geometry import (
    Axis,
    Size,
    Tensor,
    Window,
    ceil_div,
    clamp,
    sizes_of,
)


def taps(block: Block, volume: Tensor, depth: Axis, fill: float = 0) -> list[Tensor]:
    """For each tap, the planes that the block's outputs read through it."""
    first = block.depth.first * depth.stride - depth.before
    spans = [Span(first + tap * depth.dilation, block.depth.length) for tap in range(depth.window)]
    return [block.planes(volume, span, depth.stride, fill) for span in spans]


def spread(
    backward: Callable[[Block, list[int], list[Tensor]], Tensor],
    grad: Tensor,
    sizes: Sequence[Size],
    depth: Axis,
    cost: Cost,
) -> Tensor:
    """The gradient of an input of these sizes, without StridedSliceGrad or a scatter.

    The padded input is taken one stride at a time. Planes at the same place within a stride are
    read through the same taps; `backward(block, taps, their planes of grad)` makes their images.
    """

    def phase(block: Block, place: int) -> Tensor:
        own = [tap for tap in range(depth.window) if tap * depth.dilation % depth.stride == place]
        if not own:
            return tf.zeros(block.image_sizes(sizes), grad.dtype)
        starts = [block.depth.first - tap * depth.dilation // depth.stride for tap in own]
        return backward(
            block, own, [block.planes(grad, Span(s, block.depth.length)) for s in starts]
        )

    def compute(block: Block) -> Tensor:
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
    """A `convolvers.Convolver`. The kernel's shape must be known."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._planes = convolvers.for_window(window.without_depth)
        self._folds = math.prod(window.dilations[1:])

    def forward(self, image: Tensor, kernel: Tensor) -> Tensor:
        depth, cost = self._plan(image, kernel.shape)
        joined = _join_taps(kernel, range(depth.window), axis=2)

        def compute(block: Block) -> Tensor:
            images = block.as_images(_join_planes(taps(block, image, depth)))
            return block.as_volume(self._planes.forward(images, joined))

        return blocks.in_blocks(compute, Span(0, depth.outputs), cost)

    def input_gradient(self, sizes: Sequence[Size], kernel: Tensor, grad: Tensor) -> Tensor:
        depth = self._window.axes(sizes, kernel.shape)[0]

        def backward(block: Block, own: list[int], planes: list[Tensor]) -> Tensor:
            grads, joined = block.as_images(_join_planes(planes)), _join_taps(kernel, own, axis=3)
            return self._planes.input_gradient(block.image_sizes(sizes), joined, grads)

        volumes = [sizes, sizes_of(grad, 5)]
        made = 1 if depth.stride == 1 else 3 * depth.stride
        cost = self._cost(volumes, [made, 2 * depth.window], grad.dtype)
        return spread(backward, grad, sizes, depth, cost)

    def filter_gradient(self, image: Tensor, sizes: Sequence[Size], grad: Tensor) -> Tensor:
        depth, cost = self._plan(image, sizes)
        window, height, width, inputs, outputs = sizes

        def compute(block: Block) -> Tensor:
            images = block.as_images(_join_planes(taps(block, image, depth)))
            grads = block.as_images(block.planes(grad, block.depth))
            joined_sizes = [height, width, window * inputs, outputs]
            return self._planes.filter_gradient(images, joined_sizes, grads)

        joined = blocks.in_blocks(compute, Span(0, depth.outputs), cost, add=True)
        by_tap = tf.transpose(
            tf.reshape(joined, [height * width, window, inputs, outputs]), [1, 0, 2, 3]
        )
        return tf.reshape(by_tap, sizes)

    def _plan(self, image: Tensor, kernel_sizes: Sequence[int]) -> tuple[Axis, Cost]:
        sizes = sizes_of(image, 5)
        axes = self._window.axes(sizes, kernel_sizes)
        result = [sizes[0], *(axis.outputs for axis in axes), kernel_sizes[4]]
        return axes[0], self._cost([sizes, result], [2 * axes[0].window, 1], image.dtype)

    def _cost(self, volumes: list[Sequence[Size]], copies: list[int], dtype: tf.DType) -> Cost:
        if self._folds > 1:  # Dilation pads and reorders both sides, at stride 1.
            copies = [each * 2 * math.prod(self._window.strides[1:]) for each in copies]
        return Cost(volumes, copies, dtype, self._folds)


class Narrowed:
    """A `convolvers.Convolver` that hands on few enough channels for them to be joined."""

    def __init__(self, inner: convolvers.Convolver) -> None:
        self._inner = inner

    def forward(self, image: Tensor, kernel: Tensor) -> Tensor:
        inputs, outputs = _channel_ranges(kernel.shape)

        def share(i: slice, o: slice) -> Tensor:
            return self._inner.forward(_channels(image, i), _channels(kernel, i, o))

        return _concat([tf.add_n([share(i, o) for i in inputs]) for o in outputs], 4)

    def input_gradient(self, sizes: Sequence[Size], kernel: Tensor, grad: Tensor) -> Tensor:
        inputs, outputs = _channel_ranges(kernel.shape)

        def share(i: slice, o: slice) -> Tensor:
            part = [*sizes[:4], i.stop - i.start]
            return self._inner.input_gradient(part, _channels(kernel, i, o), _channels(grad, o))

        return _concat([tf.add_n([share(i, o) for o in outputs]) for i in inputs], 4)

    def filter_gradient(self, image: Tensor, sizes: Sequence[Size], grad: Tensor) -> Tensor:
        inputs, outputs = _channel_ranges(sizes)

        def share(i: slice, o: slice) -> Tensor:
            part = [*sizes[:3], i.stop - i.start, o.stop - o.start]
            return self._inner.filter_gradient(_channels(image, i), part, _channels(grad, o))

        return _concat([_concat([share(i, o) for i in inputs], 3) for o in outputs], 4)


def for_kernel(window: Window, kernel_sizes: Sequence[int]) -> convolvers.Convolver:
    is_wide = any(len(ranges) > 1 for ranges in _channel_ranges(kernel_sizes))
    return Narrowed(Planar(window)) if is_wide else Planar(window)


def _channel_ranges(kernel_sizes: Sequence[int]) -> list[list[slice]]:
    """Those of the input channels, and those of the output channels."""
    width = max(blocks.MAX_DIMENSION // kernel_sizes[0], 1)
    return [
        [slice(first, min(first + width, count)) for first in range(0, count, width)]
        for count in kernel_sizes[3:]
    ]


def _channels(tensor: Tensor, *ranges: slice) -> Tensor:
    return tensor[(..., *ranges)]


def _concat(tensors: list[Tensor], axis: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else tf.concat(tensors, axis)


def _join_planes(planes: list[Tensor]) -> Tensor:
    return _concat(planes, 4)


def _join_taps(kernel: Tensor, chosen: Sequence[int], axis: int) -> Tensor:
    return _concat([kernel[tap] for tap in chosen], axis)
