"""Cures "Cannot assign a device for operation".

An op on a variable must run where the variable lives, as must any op that is colocated with it.
Where the device has no kernel, the variable's value goes to the op instead.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import tensorflow as tf

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.graph import devices, op_defs, registry
from tfmetal_compat.lowering import cpu
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_ALL_OPS = [name for name in dir(tf.raw_ops) if name[0].isupper()]
_READS = ("ResourceGather", "ResourceGatherNd")
_UPDATE_PREFIXES = ("ResourceApply", "ResourceScatter", "ResourceSparseApply")
_UPDATES = [
    *(name for name in _ALL_OPS if name.startswith(_UPDATE_PREFIXES)),
    "ResourceCountUpTo",
    "ResourceStridedSliceAssign",
]
# Their variable is the int64 state of a `tf.random.Generator`.
_GENERATOR_OPS = (
    "RngReadAndSkip",
    "RngSkip",
    "StatefulRandomBinomial",
    "StatefulStandardNormalV2",
    "StatefulTruncatedNormal",
    "StatefulUniform",
    "StatefulUniformFullInt",
    "StatefulUniformInt",
)
_INCREMENTS = ("AssignAddVariableOp", "AssignSubVariableOp")
ON_VARIABLES = (*_READS, *_UPDATES, *_GENERATOR_OPS, *_INCREMENTS)


def rules() -> RuleSet:
    # These are frequent, and only TensorFlow 2.11 lacks kernels of its own for them.
    increments = [op for op in _INCREMENTS if _lacks_kernel(op, tf.float64)]
    return [
        Rule(["VarHandleOp"], cpu.rerun_on_cpu, when=_has_no_arithmetic, graph=False),
        *(
            Rule([op], _lower, _is_stranded, eager_filter=functools.partial(_may_lack_kernel, op))
            for op in (*_READS, *_UPDATES)
        ),
        *(
            Rule([op], _lower, _is_stranded, eager_filter=functools.partial(_lacks_increment, op))
            for op in increments
        ),
        Rule(_GENERATOR_OPS, _lower, when=_is_stranded),
        # The op that `rerun` emits is colocated with nothing.
        Rule(_ALL_OPS, lambda op, *inputs: op.rerun(*inputs), when=_is_tied, eager=False),
    ]


def through_cpu(op: Op, *inputs: tf.Tensor) -> object:
    """Runs one of `ON_VARIABLES` with the CPU's arithmetic, wherever its variables live."""
    if op.type not in _READS:
        return _update(op, *inputs)
    value = _read(inputs[0], op.attr("dtype"))
    with tf.device(devices.CPU):
        return _gather(op, value, inputs[1])


def gather_from_value(op: Op, variable: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return _gather(op, _read(variable, op.attr("dtype")), indices)


def _lower(op: Op, *inputs: tf.Tensor) -> object:
    return gather_from_value(op, *inputs) if op.type in _READS else _update(op, *inputs)


def _has_no_arithmetic(op: Op) -> bool:
    """Such a variable is better off on the CPU, where every op on its values runs."""
    dtype = op.attr("dtype")
    wide = dtype == tf.float64 or dtype.is_complex
    return wide and not registry.has_kernel("Mul", {"T": dtype})


def _is_tied(op: Op) -> bool:
    return op.is_colocated and not op.has_kernel("GPU") and op.has_kernel("CPU")


def _is_stranded(op: Op) -> bool:
    return (
        not op.has_kernel("GPU") and _can_live_on_gpu(_variable_dtype(op)) and op.has_kernel("CPU")
    )


def _may_lack_kernel(op_type: str, arguments: Sequence[object]) -> bool:
    found = (getattr(argument, "dtype", argument) for argument in arguments)
    dtypes = {tf.float32, *(dtype for dtype in found if isinstance(dtype, tf.DType))}
    return any(_lacks_kernel(op_type, dtype) for dtype in dtypes - {tf.resource})


def _lacks_increment(op_type: str, arguments: Sequence[tf.Tensor]) -> bool:
    return _lacks_kernel(op_type, arguments[1].dtype)


@functools.cache
def _lacks_kernel(op_type: str, dtype: tf.DType) -> bool:
    return _can_live_on_gpu(dtype) and not registry.has_kernel(
        op_type, {"T": dtype, "dtype": dtype}
    )


def _can_live_on_gpu(dtype: tf.DType) -> bool:
    return registry.has_kernel("VarHandleOp", {"dtype": dtype})


def _variable_dtype(op: Op) -> tf.DType:
    if op.type in _GENERATOR_OPS:
        return tf.int64
    return op.attr("dtype" if "dtype" in op_defs.attribute_names(op.type) else "T")


def _read(variable: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=variable, dtype=dtype)


def _gather(op: Op, value: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    if op.type == "ResourceGatherNd":
        return tf.raw_ops.GatherNd(params=value, indices=indices)
    batch_dims = op.attr("batch_dims")
    axis = batch_dims if batch_dims >= 0 else tf.rank(indices) + batch_dims
    return tf.raw_ops.GatherV2(params=value, indices=indices, axis=axis, batch_dims=batch_dims)


def _update(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    dtype = _variable_dtype(op)
    moves_rows = not any(
        _lacks_kernel(name, dtype) for name in (_READS[0], "ResourceScatterUpdate")
    )
    by_rows = op.type.startswith("ResourceSparseApply") and moves_rows
    return (_update_rows if by_rows else _update_copies)(op, *inputs)


def _update_copies(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    dtype = _variable_dtype(op)
    values = {i: _read(x, dtype) for i, x in enumerate(inputs) if x.dtype == tf.resource}
    outputs, updated = _run_on_copies(op, inputs, values)
    for position, value in updated.items():
        tf.raw_ops.AssignVariableOp(resource=inputs[position], value=value)
    return outputs


def _update_rows(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    """A sparse update touches few rows of a large table, so only those travel."""
    dtype, at = _variable_dtype(op), op_defs.parameters(op.type).index("indices")
    with tf.device(devices.CPU):
        rows, renumbered = tf.unique(inputs[at], out_idx=inputs[at].dtype)
    values = {
        position: tf.raw_ops.ResourceGather(resource=tensor, indices=rows, dtype=dtype)
        for position, tensor in enumerate(inputs)
        if tensor.dtype == tf.resource
    }
    outputs, updated = _run_on_copies(op, [*inputs[:at], renumbered, *inputs[at + 1 :]], values)
    for position, value in updated.items():
        tf.raw_ops.ResourceScatterUpdate(resource=inputs[position], indices=rows, updates=value)
    return outputs


def _run_on_copies(
    op: Op, inputs: Sequence[tf.Tensor], values: dict[int, tf.Tensor]
) -> tuple[list[tf.Tensor], dict[int, tf.Tensor]]:
    """Runs the op on CPU variables that hold `values`. Returns its outputs and the new values."""
    with tf.device(devices.CPU):
        copies = {position: cpu.scratch_variable(value) for position, value in values.items()}
        outputs = op.rerun(*(copies.get(position, x) for position, x in enumerate(inputs)))
        return outputs, {i: _read(copy, values[i].dtype) for i, copy in copies.items()}


HOOKS = Hooks(rules=rules)
