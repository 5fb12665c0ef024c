"""Where a window stands along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import tensorflow as tf

from tfmetal_compat.lowering.sizes import Size, known
from tfmetal_compat.runtime.rules import Attributes


def larger(first: Size, second: Size) -> Size:
    return max(first, second) if known(first, second) else tf.maximum(first, second)


def smaller(first: Size, second: Size) -> Size:
    return min(first, second) if known(first, second) else tf.minimum(first, second)


def clamp(size: Size, lowest: Size, highest: Size) -> Size:
    return smaller(larger(size, lowest), highest)


def ceil_div(size: Size, divisor: Size) -> Size:
    return size if known(divisor) and divisor == 1 else (size + divisor - 1) // divisor


def pad(tensor: tf.Tensor, widths: Sequence[tuple[Size, Size]], fill: float = 0) -> tf.Tensor:
    if all(known(width) and width == 0 for pair in widths for width in pair):
        return tensor
    return tf.pad(tensor, [list(pair) for pair in widths], constant_values=fill)


def concat(tensors: list[tf.Tensor], axis: int) -> tf.Tensor:
    return tensors[0] if len(tensors) == 1 else tf.concat(tensors, axis)


@dataclass(frozen=True)
class Axis:
    """Output `o` reads the inputs `o * stride + tap * dilation - before`, for each tap."""

    size: Size
    window: Size
    stride: int
    dilation: int
    padding: str

    @cached_property
    def reach(self) -> Size:
        return (self.window - 1) * self.dilation + 1

    @cached_property
    def outputs(self) -> Size:
        starts = self.size if self.padding == "SAME" else self.size - self.reach + 1
        return ceil_div(starts, self.stride)

    @cached_property
    def before(self) -> Size:
        if self.padding != "SAME":
            return 0
        if self.stride == 1:  # Then it does not depend on the size, which may be unknown.
            return (self.reach - 1) // 2
        return larger((self.outputs - 1) * self.stride + self.reach - self.size, 0) // 2


@dataclass(frozen=True)
class Window:
    """How a channels-last op moves its window: one stride and dilation for each spatial axis."""

    strides: Sequence[int]
    dilations: Sequence[int]
    padding: str

    @classmethod
    def of(cls, attrs: Attributes) -> Window:
        strides = attrs["strides"][1:-1]
        dilations = attrs["dilations"][1:-1] if "dilations" in attrs else [1] * len(strides)
        return cls(strides, dilations, attrs["padding"])

    @property
    def rank(self) -> int:
        return len(self.strides) + 2

    @property
    def without_depth(self) -> Window:
        return Window(self.strides[1:], self.dilations[1:], self.padding)

    def axes(self, image_sizes: Sequence[Size], extent: Sequence[Size]) -> list[Axis]:
        columns = zip(image_sizes[1:-1], extent, self.strides, self.dilations)
        return [Axis(*column, self.padding) for column in columns]
