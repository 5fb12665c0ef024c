"""Fuses biases and activations again, where that is right. Eager ops are never fused."""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.fixes.activations import route
from tfmetal_compat.graph import op_defs, registry
from tfmetal_compat.native import library, sources
from tfmetal_compat.runtime.rules import Attributes, Decline, Op, Rule

_SERVED = (*sources.activations(), *sources.gradients())


def fusion_name(*ops: str) -> str:
    return " + ".join(ops)


def emit_fused(ops: tuple[str, ...], attrs: Attributes, *inputs: tf.Tensor) -> tf.Tensor:
    """The plugin's kernel for a product or a convolution, its bias, and perhaps an activation."""
    fused, dtype = f"_Fused{ops[0]}", inputs[0].dtype
    given = {**attrs, "T": dtype, "TArgs": [dtype], "num_args": 1, "fused_ops": list(ops[1:])}
    return op_defs.emit(fused, list(inputs), op_defs.with_defaults(fused, given), 1)[0]


def kernel_serves(op: Op) -> bool:
    """Whether a kernel of ours can run this op, and has been proven on this device."""
    return _suits_kernel(op) and route.has_kernels()


def run_kernel(op: Op, *inputs: tf.Tensor) -> tf.Tensor:
    return library.call(op.type, *inputs, **op.attrs())


def _suits_kernel(op: Op) -> bool:
    return op.type in _SERVED and op.on_gpu and op.attr("T").name in sources.DTYPES


def _wants_kernel(op: Op) -> bool | Decline:
    if not _suits_kernel(op):
        return False
    if op.type in sources.plugins_own() and op.has_kernel():
        return route.has_kernels() and op.type in route.verdict().wrong
    if op.has_kernel() and not route.uses_kernels():
        return False
    return route.has_kernels() or Decline(f"our kernels are not used: {route.why_no_kernels()}")


def _wants_kernel_with_bias(op: Op) -> bool:
    return _sole_producer(op, "BiasAdd") is not None and bool(_wants_kernel(op))


def _run_kernel_with_bias(op: Op, features: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    bias_add = op.producer(0)
    channels_first = bias_add is not None and bias_add.attr("data_format") == "NCHW"
    name = f"Bias{op.type}"
    return library.call(name, features, bias, channels_first=channels_first, **op.attrs())


def _sole_producer(op: Op, *types: str) -> Op | None:
    producer = op.producer(0)
    fits = producer is not None and producer.type in types and producer.on_gpu
    return producer if fits and op.is_sole_consumer(0) else None


def _chain(last: Op) -> list[Op]:
    """The ops that one fused kernel of the plugin's could replace; empty if there are none."""
    has_activation = last.type != "BiasAdd"
    bias_add = _sole_producer(last, "BiasAdd") if has_activation else last
    # The fused product has no code for an activation.
    firsts = ["Conv2D"] if has_activation else ["Conv2D", "MatMul"]
    first = bias_add and _sole_producer(bias_add, *firsts)
    if bias_add is None or first is None or not last.on_gpu:
        return []
    layouts = {bias_add.attr("data_format"), first.attrs().get("data_format", "NHWC")}
    # The plugin's cache of fused products ignores the dtype, so only one may use it.
    if layouts != {"NHWC"} or first.attr("T") != tf.float32:
        return []
    return [first, bias_add, last] if has_activation else [first, bias_add]


def _wants_fusion(op: Op) -> bool:
    ops = [each.type for each in _chain(op)]
    if not ops or not registry.has_kernel(f"_Fused{ops[0]}", {"T": tf.float32}):
        return False
    # One launch less for a product is not worth a test of its own.
    return route.verdict(wait=ops[0] == "Conv2D").passed(fusion_name(*ops))


def _run_fused(op: Op, *inputs: tf.Tensor) -> tf.Tensor:
    chain = _chain(op)
    return emit_fused(tuple(each.type for each in chain), chain[0].attrs(), *inputs)


RULES = (
    Rule(["Relu", "Relu6"], _run_fused, when=_wants_fusion, absorbs=0, depth=2),
    Rule(sources.activations(), _run_kernel_with_bias, when=_wants_kernel_with_bias, absorbs=0),
    Rule(_SERVED, run_kernel, when=_wants_kernel, eager=False),
    Rule(["BiasAdd"], _run_fused, when=_wants_fusion, absorbs=0),
)
