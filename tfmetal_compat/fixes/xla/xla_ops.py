"""Ops named `Xla…`, which are compiled wherever they run."""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.graph import op_defs
from tfmetal_compat.lowering.cpu import compiled_on_cpu, rerun_on_cpu
from tfmetal_compat.runtime.rules import Op, Rule


def _clamped(start: tf.Tensor, operand: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """XLA moves a window that sticks out back inside."""
    room = tf.shape(operand, start.dtype) - size
    return tf.maximum(tf.minimum(start, room), 0)


def _slice(op: Op, operand: tf.Tensor, start: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return tf.slice(operand, _clamped(start, operand, size), size)


def _update_slice(op: Op, operand: tf.Tensor, update: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    # Pad and SelectV2 have kernels on the device, so a decoder's cache stays there.
    size = tf.shape(update, start.dtype)
    before = _clamped(start, operand, size)
    paddings = tf.stack([before, tf.shape(operand, start.dtype) - size - before], axis=1)
    inside = tf.pad(tf.ones(size), paddings) > 0
    return tf.where(inside, tf.pad(update, paddings), operand)


def _on_cpu(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    return (rerun_on_cpu if op.has_kernel("CPU") else compiled_on_cpu)(op, *inputs)


RULES = (
    Rule(["XlaDynamicSlice"], _slice),
    Rule(["XlaDynamicUpdateSlice"], _update_slice),
    Rule(op_defs.XLA_OPS, _on_cpu),
)
