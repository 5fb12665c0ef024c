"""Moves an op from the device to the CPU."""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.graph import devices, functions
from tfmetal_compat.lowering import cpu_ops, layouts
from tfmetal_compat.runtime.rules import Op


def rerun_on_cpu(op: Op, *inputs: tf.Tensor, **attrs: object) -> list[tf.Tensor]:
    with tf.device(devices.CPU):
        if op.type in layouts.ROLES:
            return [cpu_ops.run(op.type, op.attrs(), *inputs)]
        return op.rerun(*inputs, **attrs)


def compiled_on_cpu(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    """XLA still works on the CPU, so a single op that needs it can go there."""
    function = tf.function(lambda *given: op.rerun(*given), jit_compile=True, autograph=False)
    with tf.device(devices.CPU):
        # A concrete function is compiled even under `run_functions_eagerly`.
        return function.get_concrete_function(*inputs)(*inputs)


def scratch_variable(value: tf.Tensor) -> tf.Tensor:
    """The handle of a new variable, which is freed with it. A graph makes one at each run."""
    handle = tf.raw_ops.VarHandleOp(
        dtype=value.dtype, shape=None, shared_name=functions.anonymous_name()
    )
    # StatefulRandomBinomial loses its update if the variable shares its memory with `value`.
    tf.raw_ops.AssignVariableOp(resource=handle, value=tf.raw_ops.DeepCopy(x=value))
    return handle
