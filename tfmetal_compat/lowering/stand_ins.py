"""Ops that the plugin lacks, from ops that it has. Each takes the op's attributes and inputs."""

# mypy cannot infer lambdas of several lengths in one table.
# mypy: disable-error-code="misc"

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from tfmetal_compat.lowering import einsum
from tfmetal_compat.runtime.rules import Attributes


def _einsum(attrs: Attributes, *inputs: tf.Tensor) -> tf.Tensor:
    return einsum.compute(attrs["equation"], *inputs)


def _pack(attrs: Attributes, *values: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.expand_dims(value, attrs["axis"]) for value in values], attrs["axis"])


def _unpack(attrs: Attributes, value: tf.Tensor) -> list[tf.Tensor]:
    parts = tf.split(value, attrs["num"], attrs["axis"])
    return [tf.squeeze(part, attrs["axis"]) for part in parts]


def _count(flags: tf.Tensor, axes: tf.Tensor, attrs: Attributes) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.float32), axes, attrs["keep_dims"])


def _position(op: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    def lower(attrs: Attributes, x: tf.Tensor, axis: tf.Tensor) -> tf.Tensor:
        found = op(tf.cast(x, tf.float32), tf.cast(axis, tf.int32), tf.int32)
        return tf.cast(found, attrs["output_type"])

    return lower


def reverse(x: tf.Tensor, axes: list[int]) -> tf.Tensor:
    backward = {axis % x.shape.rank for axis in axes}
    steps = [-1 if axis in backward else 1 for axis in range(x.shape.rank)]
    return x[tuple(slice(None, None, step) for step in steps)]


def all_of(*flags: tf.Tensor) -> tf.Tensor:
    return functools.reduce(tf.logical_and, flags)


STAND_INS: dict[str, Callable[..., tf.Tensor]] = {
    "Einsum": _einsum,
    "Pack": _pack,
    "Unpack": _unpack,
    "IsFinite": lambda attrs, x: tf.abs(x) < math.inf,
    "IsInf": lambda attrs, x: tf.equal(tf.abs(x), math.inf),
    "IsNan": lambda attrs, x: tf.logical_not(tf.abs(x) <= math.inf),
    "All": lambda attrs, flags, axes: _count(tf.logical_not(flags), axes, attrs) < 0.5,
    "Any": lambda attrs, flags, axes: _count(flags, axes, attrs) > 0.5,
    "ArgMax": _position(tf.argmax),
    "ArgMin": _position(tf.argmin),
    "SqrtGrad": lambda attrs, y, dy: tf.where(tf.equal(dy, 0), dy, 0.5 * dy / y),
    "ReciprocalGrad": lambda attrs, y, dy: tf.where(tf.equal(dy, 0), dy, -dy * tf.square(y)),
    "Erfc": lambda attrs, x: 1 - tf.math.erf(x),  # Its error is small, but not relative to it.
}
