"""What rules need to move work from the device to the CPU."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfmetal_compat.graph import functions, op_defs
from tfmetal_compat.runtime.function_view import NodeOp
from tfmetal_compat.runtime.rules import Op

CPU = "/device:CPU:0"


def rerun_on_cpu(op: Op, *inputs: Any, **attrs: Any) -> list[Any]:
    with tf.device(CPU):
        return op.rerun(*inputs, **attrs)


def scratch_variable(value: Any) -> Any:
    """The handle of a new variable, which is freed with it. A graph makes one at each run."""
    handle = tf.raw_ops.VarHandleOp(
        dtype=value.dtype, shape=None, shared_name=functions.anonymous_name()
    )
    # StatefulRandomBinomial loses its update if the variable shares its memory with `value`.
    tf.raw_ops.AssignVariableOp(resource=handle, value=tf.raw_ops.DeepCopy(x=value))
    return handle


def is_colocated(op: Op) -> bool:
    """Whether this node must run wherever some other node does."""
    return isinstance(op, NodeOp) and "_class" in op.node.attr


def attribute_names(op: Op) -> list[str]:
    return [attr.name for attr in _definition(op).attr]


def input_position(op: Op, name: str) -> int:
    return [argument.name for argument in _definition(op).input_arg].index(name)


def _definition(op: Op) -> Any:
    return op_defs.find(op.type)
