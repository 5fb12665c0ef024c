"""Cuts the work on a volume into blocks of planes, each of which is a batch for a 2-D op."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfmetal_compat.fixes.conv3d.geometry import ceil_div, clamp, larger, pad, smaller
from tfmetal_compat.lowering.sizes import Size, known, sizes_of

# The plugin was reported wrong beyond this size in one dimension.
MAX_DIMENSION = 65_536
# Copies smaller than this are not worth the launches that cutting them would add.
SMALL_BYTES = 16 * 2**20


class Span(NamedTuple):
    first: Size
    length: Size


class Block(NamedTuple):
    samples: Span
    depth: Span

    def planes(self, volume: tf.Tensor, depth: Span, step: int = 1, fill: float = 0) -> tf.Tensor:
        """Every `step`-th plane of this block's samples, with `fill` beyond the volume's ends."""
        batch, available, *plane = sizes_of(volume, 5)
        first, length = depth
        start = clamp(ceil_div(-first, step), 0, length)
        stop = clamp(ceil_div(available - first, step), start, length)
        if known(start, stop) and start == stop:
            return tf.fill([self.samples.length, length, *plane], tf.constant(fill, volume.dtype))
        bounds = (*self.samples, first + start * step, first + stop * step, step)
        whole = (0, batch, 0, available, 1)
        if not (known(*bounds, *whole) and bounds == whole):
            volume = volume[bounds[0] : bounds[0] + bounds[1], slice(*bounds[2:])]
        return pad(volume, [(0, 0), (start, length - stop), (0, 0), (0, 0), (0, 0)], fill)

    def as_images(self, planes: tf.Tensor) -> tf.Tensor:
        return tf.reshape(planes, self.image_sizes(sizes_of(planes, 5)))

    def as_volume(self, images: tf.Tensor) -> tf.Tensor:
        plane = sizes_of(images, 4)[1:]
        return tf.reshape(images, [self.samples.length, self.depth.length, *plane])

    def image_sizes(self, volume_sizes: Sequence[Size]) -> list[Size]:
        return [self.samples.length * self.depth.length, *volume_sizes[2:]]


class Cost(NamedTuple):
    """What decides the size of a block."""

    volumes: Sequence[Sequence[Size]]  # The sizes of the op's own inputs and outputs.
    copies: Sequence[int]  # Planes of each that are alive as temporaries, for a plane of work.
    dtype: tf.DType
    images_a_plane: int = 1  # Dilation makes several images of each plane.


def in_blocks(
    compute: Callable[[Block], tf.Tensor], depth: Span, cost: Cost, add: bool = False
) -> tf.Tensor:
    """Joins, or adds, what `compute` makes of each block. The blocks run one after another.

    A block's temporaries are no larger than the op's own inputs and outputs.
    """
    batch = cost.volumes[0][0]
    planes = [math.prod(sizes[2:]) for sizes in cost.volumes]
    temporary = larger(sum(copies * plane for copies, plane in zip(cost.copies, planes)), 1)
    own = sum(sizes[1] * plane for sizes, plane in zip(cost.volumes, planes)) // temporary
    small = SMALL_BYTES // cost.dtype.size // temporary
    most = max(MAX_DIMENSION // cost.images_a_plane, 1)

    rounds = larger(ceil_div(depth.length, clamp(larger(own, small), 1, most)), 1)
    thickness = larger(ceil_div(depth.length, rounds), 1)
    group = larger(smaller(larger(batch * own, small), most) // thickness, 1)

    def over_depth(samples: Span) -> tf.Tensor:
        # Inside a loop, which large volumes seldom enter, a second loop keeps the graph small.
        looped = not known(samples.first) and known(rounds) and rounds > 2
        size = tf.constant(thickness) if looped else thickness
        return _cover(lambda part: compute(Block(samples, part)), depth, size, None if add else 1)

    return _cover(over_depth, Span(0, batch), group, None if add else 0)


def _cover(
    compute: Callable[[Span], tf.Tensor], span: Span, size: Size, axis: int | None
) -> tf.Tensor:
    """Joins the parts along `axis`, or adds them if it is None."""
    end = span.first + span.length

    def part(first: Size, after: Sequence[tf.Tensor]) -> tf.Tensor:
        with tf.control_dependencies(after):
            return compute(Span(first, smaller(size, end - first)))

    def join(parts: list[tf.Tensor]) -> tf.Tensor:
        if len(parts) == 1:
            return parts[0]
        return tf.add_n(parts) if axis is None else tf.concat(parts, axis)

    parts = [part(span.first, [])]
    if known(span.first, end, size):
        for first in range(span.first + size, end, size):
            parts.append(part(first, parts[-1:]))
        return join(parts)
    # The first part is often the only one. Outside the loop it needs no joining, so no copy.
    return tf.while_loop(
        lambda first, _: first < end,
        lambda first, done: (first + size, join([done, part(first, [done])])),
        (tf.convert_to_tensor(span.first + size), parts[0]),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None] * parts[0].shape.rank)),
        parallel_iterations=1,
    )[1]
