"""XLA adds up 16-bit floats in float32. Without that, a mean of 70,000 ones overflows."""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.runtime.rules import Op, Rule

_REDUCTIONS = (
    "Sum",
    "Mean",
    "Prod",
    "Cumsum",
    "Cumprod",
    "L2Loss",
    "BiasAddGrad",
    "Softmax",
    "LogSoftmax",
)


def _in_float32(op: Op, values: tf.Tensor, *axes: tf.Tensor) -> tf.Tensor:
    (result,) = op.rerun(tf.cast(values, tf.float32), *axes)
    return tf.cast(result, values.dtype)


def _relied_on_xla(op: Op) -> bool:
    return op.lost_xla and op.attr("T") in (tf.float16, tf.bfloat16)


RULES = (Rule(_REDUCTIONS, _in_float32, when=_relied_on_xla, eager=False),)
