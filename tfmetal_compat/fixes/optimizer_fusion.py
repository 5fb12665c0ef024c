"""Keeps optimizers' updates out of the plugin's graph pass, which has aborted on them.

Its patterns for Adam, SGD, RMSprop and Adagrad are spelt-out arithmetic that ends in adding to or
subtracting from a variable. That last op becomes a step of gradient descent at a rate of 1 or -1:
the same bits and the same single launch, from an op that is already fused.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfmetal_compat.runtime import kernels
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_RATES = {"AssignSubVariableOp": 1, "AssignAddVariableOp": -1}
# What makes an optimizer's step. Metrics add sums and counts, and are left alone.
_STEPS = {"AddV2", "Div", "DivNoNan", "Identity", "Mul", "Neg", "ReadVariableOp", "RealDiv", "Sub"}


def rules() -> RuleSet:
    return [Rule(_RATES, _as_descent, when=_may_be_matched, eager=False)]


def _may_be_matched(op: Op) -> bool:
    dtype = op.attr("dtype")
    if not dtype.is_floating or not kernels.has_kernel("Mul", {"T": dtype}):
        return False
    step = op.producer(1)
    return step is None or step.type in _STEPS


def _as_descent(op: Op, variable: Any, step: Any) -> Any:
    if not kernels.has_kernel("ResourceApplyGradientDescent", {"T": step.dtype}):
        return op.rerun(variable, tf.raw_ops.Snapshot(input=step))
    rate = tf.constant(_RATES[op.type], step.dtype)
    return tf.raw_ops.ResourceApplyGradientDescent(
        var=variable, alpha=rate, delta=step, use_locking=True
    )
