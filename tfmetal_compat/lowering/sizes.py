"""A size is an int where it is known as the op is lowered, and a scalar tensor otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Union

import tensorflow as tf

Size = Union[int, "tf.Tensor"]


def known(*sizes: Size | None) -> bool:
    return all(isinstance(size, int) for size in sizes)


def sizes_of(tensor: tf.Tensor, rank: int) -> list[Size]:
    static = tensor.shape.with_rank(rank).as_list()
    return static if None not in static else listed_sizes(tf.shape(tensor), static)


def listed_sizes(vector: tf.Tensor, static: Sequence[int | None]) -> list[Size]:
    """The sizes in a vector, of which `static` may already know some."""
    if tf.executing_eagerly():
        return [int(size) for size in vector.numpy()]
    dynamic = tf.cast(vector, tf.int32)
    return [dynamic[axis] if size is None else size for axis, size in enumerate(static)]
