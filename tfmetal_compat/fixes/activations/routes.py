"""What each route does to a graph. The first op that asks starts the ladder."""

from __future__ import annotations

from typing import Any

from tfmetal_compat.fixes.activations import ladder
from tfmetal_compat.fixes.activations.choice import (
    FUSED_ACTIVATIONS,
    KERNELS,
    PLUGINS_OWN,
    Choice,
)
from tfmetal_compat.native import library, sources
from tfmetal_compat.runtime.rules import Op, Rule

_SERVED = (*sources.activations(), *sources.gradients())


def kernel_serves(op: Op) -> bool:
    """Whether a kernel of ours can run this op, and has been proven on this device."""
    suits = op.type in _SERVED and op.on_gpu and _has_device_type(op)
    return suits and KERNELS in ladder.settle().right_routes


def run_kernel(op: Op, *inputs: Any) -> Any:
    return library.call(op.type, *inputs, **op.attrs())


def _run_kernel_with_bias(op: Op, features: Any, bias: Any) -> Any:
    bias_add = _producer(op, "BiasAdd")
    channels_first = bias_add is not None and bias_add.attr("data_format") == "NCHW"
    name = f"Bias{op.type}"
    return library.call(name, features, bias, channels_first=channels_first, **op.attrs())


def _run_behind_barrier(op: Op, features: Any) -> Any:
    import tensorflow as tf

    # Grappler removes an Identity before the plugin looks, but not a Snapshot. The activation
    # itself stays stock, and with it NaN and the gradient at 0.
    return op.rerun(tf.raw_ops.Snapshot(input=features))


def _wants_kernel(op: Op) -> bool:
    if not _has_device_type(op):
        return False
    choice = _follow_ladder()
    wanted = op.type in choice.wrong_ops if op.type in PLUGINS_OWN else choice.route == KERNELS
    return wanted and kernel_serves(op) and not _may_stay_fused(op, choice)


def _wants_kernel_with_bias(op: Op) -> bool:
    bias_add = _producer(op, "BiasAdd")
    return bool(bias_add and bias_add.on_gpu) and op.is_sole_consumer(0) and _wants_kernel(op)


def _wants_barrier(op: Op) -> bool:
    # Also with the plugin's pass off, since a function that is not inlined has options of its own.
    return _has_device_type(op) and not _may_stay_fused(op, _follow_ladder())


def _follow_ladder() -> Choice:
    return ladder.settle()


def _may_stay_fused(op: Op, choice: Choice) -> bool:
    if op.type not in choice.kept_fusions or op.attr("T").name != "float32":
        return False
    bias_add = _producer(op, "BiasAdd")
    convolution = bias_add and _producer(bias_add, "Conv2D")
    return convolution is not None and convolution.attr("data_format") == "NHWC"


def _producer(op: Op, kind: str) -> Op | None:
    producer = op.producer(0)
    return producer if producer is not None and producer.type == kind else None


def _has_device_type(op: Op) -> bool:
    return op.attr("T").name in sources.DTYPES


# Eager ops are never fused, so they stay as they are.
RULES = (
    Rule(
        sources.activations(),
        _run_kernel_with_bias,
        when=_wants_kernel_with_bias,
        eager=False,
        absorbs=0,
    ),
    Rule(_SERVED, run_kernel, when=_wants_kernel, eager=False),
    Rule(FUSED_ACTIVATIONS, _run_behind_barrier, when=_wants_barrier, eager=False),
)
