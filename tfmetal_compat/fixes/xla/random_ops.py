"""Seeded random numbers: XLA has generators of its own, so the same seed gives other values."""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.lowering.cpu import compiled_on_cpu
from tfmetal_compat.runtime.rules import Op, Rule

_DISTRIBUTIONS = ("RandomUniform", "RandomUniformInt", "RandomUniformFullInt", "RandomNormal")
_STATELESS_OPS = (
    *(f"Stateless{name}{v}" for name in (*_DISTRIBUTIONS, "TruncatedNormal") for v in ("", "V2")),
    "StatelessRandomGetKeyCounter",
    "StatelessRandomGetKeyCounterAlg",
    "StatelessRandomGetAlg",
    "StatelessRandomGammaV3",
    "StatelessMultinomial",
    "StatelessParameterizedTruncatedNormal",
    "StatelessShuffle",
)
_THREEFRY = 2
_COUNTER_STEP = 256  # What TensorFlow adds to a generator's counter for each value drawn.


def _skip_threefry(
    op: Op, generator: tf.Tensor, algorithm: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """Only XLA has this op for ThreeFry, whose state is a counter and a key."""
    state = tf.raw_ops.ReadVariableOp(resource=generator, dtype=tf.int64)
    step = tf.stack([tf.bitcast(count, tf.int64) * _COUNTER_STEP, 0])
    tf.raw_ops.AssignVariableOp(resource=generator, value=state + step)
    return tf.pad(state, [[0, 1]])


RULES = (
    Rule(_STATELESS_OPS, compiled_on_cpu, when=lambda op: op.lost_xla, eager=False),
    Rule(
        ["RngReadAndSkip"],
        _skip_threefry,
        when=lambda op: op.lost_xla and op.constant(1) == _THREEFRY,
        eager=False,
    ),
)
