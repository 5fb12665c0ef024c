"""Keeps optimizers' updates out of the plugin's graph pass, which has aborted on them.

The fix `activations` turns that pass off. This one serves where that fix is skipped.
The pass's patterns end in adding to or subtracting from a variable. That last op becomes a step of
gradient descent at a rate of 1 or -1: the same bits, from an op that is already fused.

Plain SGD's product with its rate always goes into that op, which saves a launch.
"""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.graph import registry
from tfmetal_compat.runtime import plugin_pass
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_RATES = {"AssignSubVariableOp": 1, "AssignAddVariableOp": -1}
# What makes an optimizer's step. Metrics add sums and counts, and are left alone.
_STEPS = {"AddV2", "Div", "DivNoNan", "Identity", "Mul", "Neg", "ReadVariableOp", "RealDiv", "Sub"}


def rules() -> RuleSet:
    return [
        Rule(
            ["AssignSubVariableOp"],
            _as_scaled_descent,
            when=lambda op: _place_of_rate(op) is not None,
            variant=_place_of_rate,
            absorbs=1,
        ),
        Rule(_RATES, _as_descent, when=_may_be_matched, eager=False),
    ]


def _has_descent(dtype: tf.DType) -> bool:
    return dtype.is_floating and registry.has_kernel("ResourceApplyGradientDescent", {"T": dtype})


def _place_of_rate(op: Op) -> int | None:
    """If the step is a product with a scalar, which of its two factors that is."""
    step = op.producer(1)
    if step is None or step.type != "Mul" or step.on_cpu or not _has_descent(op.attr("dtype")):
        return None
    return next((i for i in (1, 0) if step.is_scalar(i) and op.is_sole_consumer(1)), None)


def _as_scaled_descent(op: Op, variable: tf.Tensor, *factors: tf.Tensor) -> object:
    rate, step = factors if _place_of_rate(op) == 0 else factors[::-1]
    return _descend(variable, rate, step)


def _may_be_matched(op: Op) -> bool:
    dtype = op.attr("dtype")
    if (
        plugin_pass.is_off()
        or not dtype.is_floating
        or not registry.has_kernel("Mul", {"T": dtype})
    ):
        return False
    step = op.producer(1)
    return step is None or step.type in _STEPS


def _as_descent(op: Op, variable: tf.Tensor, step: tf.Tensor) -> object:
    if not _has_descent(step.dtype):
        # Snapshot has no 16-bit kernel, and would run on the CPU.
        return op.rerun(variable, tf.maximum(step, step))
    return _descend(variable, tf.constant(_RATES[op.type], step.dtype), step)


def _descend(variable: tf.Tensor, rate: tf.Tensor, step: tf.Tensor) -> object:
    return tf.raw_ops.ResourceApplyGradientDescent(
        var=variable, alpha=rate, delta=step, use_locking=True
    )


HOOKS = Hooks(rules=rules)
