"""Takes a composite job apart: each op of its graph becomes a job, on inputs made by the CPU."""

from __future__ import annotations

import contextlib
import inspect
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfmetal_compat.graph import devices
from tfmetal_compat.graph.recording import PLUMBING
from tfmetal_compat.lowering import cpu_ops
from tfmetal_compat.parity import values
from tfmetal_compat.parity.jobs import Job
from tfmetal_compat.parity.ops import execution
from tfmetal_compat.parity.spec import FLOATS, Arguments, Call, Case, Input

if TYPE_CHECKING:
    from tensorflow.core.framework.node_def_pb2 import NodeDef

# Their later outputs are in a form that each device chooses for itself.
_SHARED_OUTPUTS = {"FusedBatchNormV3": 1, "FusedBatchNormGradV3": 3}


def ops_in(job: Job, inputs: execution.Arrays) -> set[str]:
    graph = execution.graph_of(job, inputs).graph.as_graph_def()
    inner = [node for function in graph.library.function for node in function.node_def]
    return {node.op for node in (*graph.node, *inner)} - PLUMBING


def take_apart(job: Job, inputs: execution.Arrays) -> list[Job]:
    """Ops on variables are left out, as is whatever the CPU cannot run."""
    function = execution.graph_of(job, inputs)
    steps = []
    with tf.device(devices.CPU):
        known = {
            tensor.name: tf.constant(array)
            for tensor, array in zip(function.inputs, inputs.values())
        }
        for node in function.graph.get_operations():
            if node.type == "Placeholder" or any(t.name not in known for t in node.inputs):
                continue
            with contextlib.suppress(*execution.REFUSALS, AttributeError):
                tensors, attributes = _tensors(node, known), _attributes(node)
                results = _evaluate(node, tensors, attributes, known)
                known.update(zip((tensor.name for tensor in node.outputs), results))
                if _is_portable(node):
                    steps.append(_as_job(job, node, tensors, attributes))
    return steps


def _evaluate(
    node: NodeDef, tensors: Arguments, attributes: Arguments, known: Arguments
) -> list[tf.Tensor]:
    if node.type == "Const":
        return [tf.constant(tf.make_ndarray(node.get_attr("value")))]
    if node.type == "ReadVariableOp":  # What is known for a handle is the variable's first value.
        return [known[node.inputs[0].name]]
    return tf.nest.flatten(cpu_ops.call(node.type, **tensors, **attributes))


def _is_portable(node: NodeDef) -> bool:
    dtypes = {tensor.dtype.name for tensor in node.inputs}
    saved = node.type == "FusedBatchNormGradV3" and node.get_attr("is_training")
    return node.type not in PLUMBING and not saved and not dtypes.isdisjoint(FLOATS)


def _tensors(node: NodeDef, known: Arguments) -> Arguments:
    parameters = list(inspect.signature(getattr(tf.raw_ops, node.type)).parameters)
    given = iter(known[tensor.name] for tensor in node.inputs)
    found = {}
    for name, argument in zip(parameters, node.op_def.input_arg):
        count = argument.number_attr and node.get_attr(argument.number_attr)
        found[name] = [next(given) for _ in range(count)] if count else next(given)
    return found


def _attributes(node: NodeDef) -> Arguments:
    def plain(value: Any) -> object:
        if isinstance(value, tf.DType):
            return value.name
        return value.decode() if isinstance(value, bytes) else value

    parameters = inspect.signature(getattr(tf.raw_ops, node.type)).parameters
    names = [attribute.name for attribute in node.op_def.attr if attribute.name in parameters]
    return {name: plain(node.get_attr(name)) for name in names}


def _as_job(job: Job, node: NodeDef, tensors: Arguments, attributes: Arguments) -> Job:
    def as_input(tensor: tf.Tensor) -> Input:
        array, dtype = tensor.numpy(), tensor.dtype.name
        if dtype == "int32":
            return array.tolist()
        items = (array.astype("float64") if dtype in FLOATS else array).ravel().tolist()
        return Input(values.given, array.shape, (items,), None if dtype == job.dtype else dtype)

    call = Call(node.type, {**tf.nest.map_structure(as_input, tensors), **attributes})
    case = Case(
        f"{job.case.name}/step {node.name.replace('/', '.')}",
        (node.type,),
        (call,),
        rounding="typical",
        slack=2.0,
        outputs=_SHARED_OUTPUTS.get(node.type),
    )
    return Job(case, job.dtype, job.mode, job.seed, origin=job)
