"""Runs on the CPU what has no GPU kernel, where TensorFlow will not move it there.

It runs the body of a functional loop on one device, and it picks CUDA's CTC op for any GPU.
"""

from __future__ import annotations

from collections.abc import Iterable

import tensorflow as tf

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.graph import devices, functions, op_defs
from tfmetal_compat.graph.programs import Node, callees
from tfmetal_compat.lowering import cpu
from tfmetal_compat.runtime import xla
from tfmetal_compat.runtime.function_view import FunctionView
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_ON_ONE_DEVICE = (*xla.CONTROL_FLOW, "For", "SymbolicGradient")


def rules() -> RuleSet:
    return [
        Rule(["CTCLossV2"], _ctc_loss, lambda op: not op.has_kernel("GPU"), on_cpu=True),
        Rule(_ON_ONE_DEVICE, cpu.rerun_on_cpu, _is_stranded),
    ]


def inline_stranded_loops(view: FunctionView) -> int:
    """For those that use variables, which cannot follow a loop to the CPU."""
    nodes = (node for node in view.definition.node_def if node.op in xla.CONTROL_FLOW)
    whole = [node for node in nodes if not xla.is_lowered(node) and "CPU" not in node.device]
    stranded = [node for node in whole if _lack_a_kernel(each.name for each in callees(node))]
    return sum(xla.lower_control_flow(node) for node in stranded)


def _is_stranded(op: Op) -> bool:
    dtypes = op.attr("T" if "T" in op_defs.attribute_names(op.type) else "Tin")
    if op.is_inlined or tf.resource in dtypes:
        return False
    given = tf.nest.flatten([op.attr(name) for name in op_defs.function_attrs(op.type)])
    return _lack_a_kernel(tf.compat.as_str_any(getattr(each, "name", each)) for each in given)


def _lack_a_kernel(names: Iterable[str]) -> bool:
    """Whether an op of these functions, or of their callees, runs only on the CPU."""
    for name in filter(functions.exists, names):
        for node in functions.fetch(name).node_def:
            if op_defs.find(node.op) is None:
                if _lack_a_kernel([node.op]):
                    return True
            elif not Node(node).has_kernel("GPU") or _lack_a_kernel(c.name for c in callees(node)):
                return True
    return False


def _ctc_loss(
    op: Op, logits: tf.Tensor, indices: tf.Tensor, labels: tf.Tensor, lengths: tf.Tensor
) -> list[tf.Tensor]:
    """The blank is the first class for CUDA's op, and the last for the CPU's."""
    with tf.device(devices.CPU):
        inputs = tf.roll(logits, -1, 2), indices, labels - 1, lengths
        loss, gradient = op_defs.call("CTCLoss", op.attrs(), *inputs)
        return [loss, tf.roll(gradient, 1, 2)]


HOOKS = Hooks(rules=rules, graph_pass=inline_stranded_loops)
