"""Splits a convolution with so many channels that joining its taps would pass the limit."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfmetal_compat.fixes.conv3d import blocks, convolvers
from tfmetal_compat.fixes.conv3d.geometry import Window, concat
from tfmetal_compat.fixes.conv3d.planar import Planar
from tfmetal_compat.lowering.sizes import Size, known


class Narrowed:
    """A `convolvers.Convolver` that hands on few enough channels for them to be joined."""

    def __init__(self, inner: convolvers.Convolver) -> None:
        self._inner = inner

    def forward(self, image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        inputs, outputs = _channel_ranges(kernel.shape)

        def share(i: slice, o: slice) -> tf.Tensor:
            return self._inner.forward(_channels(image, i), _channels(kernel, i, o))

        return concat([tf.add_n([share(i, o) for i in inputs]) for o in outputs], 4)

    def input_gradient(
        self, sizes: Sequence[Size], kernel: tf.Tensor, grad: tf.Tensor
    ) -> tf.Tensor:
        inputs, outputs = _channel_ranges(kernel.shape)

        def share(i: slice, o: slice) -> tf.Tensor:
            part = [*sizes[:4], i.stop - i.start]
            return self._inner.input_gradient(part, _channels(kernel, i, o), _channels(grad, o))

        return concat([tf.add_n([share(i, o) for o in outputs]) for i in inputs], 4)

    def filter_gradient(
        self, image: tf.Tensor, sizes: Sequence[Size], grad: tf.Tensor
    ) -> tf.Tensor:
        inputs, outputs = _channel_ranges(sizes)

        def share(i: slice, o: slice) -> tf.Tensor:
            part = [*sizes[:3], i.stop - i.start, o.stop - o.start]
            return self._inner.filter_gradient(_channels(image, i), part, _channels(grad, o))

        return concat([concat([share(i, o) for i in inputs], 3) for o in outputs], 4)


def for_kernel(window: Window, kernel_sizes: Sequence[int]) -> convolvers.Convolver:
    is_wide = known(*kernel_sizes) and max(map(len, _channel_ranges(kernel_sizes))) > 1
    return Narrowed(Planar(window)) if is_wide else Planar(window)


def _channel_ranges(kernel_sizes: Sequence[int]) -> list[list[slice]]:
    """Those of the input channels, and those of the output channels."""
    width = max(blocks.MAX_DIMENSION // kernel_sizes[0], 1)
    return [
        [slice(first, min(first + width, count)) for first in range(0, count, width)]
        for count in kernel_sizes[3:]
    ]


def _channels(tensor: tf.Tensor, *ranges: slice) -> tf.Tensor:
    return tensor[(..., *ranges)]
