"""Takes a composite job apart: each op of its graph becomes a job, on inputs made by the CPU."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import tensorflow as tf

from tfmetal_compat.graph import devices
from tfmetal_compat.graph.programs import Node, Traced
from tfmetal_compat.graph.recording import PLUMBING
from tfmetal_compat.lowering import cpu_ops
from tfmetal_compat.parity import node_calls
from tfmetal_compat.parity.jobs import Job
from tfmetal_compat.parity.ops import execution
from tfmetal_compat.parity.spec import FLOATS, Case

# Their later outputs are in a form that each device chooses for itself.
_SHARED_OUTPUTS = {"FusedBatchNormV3": 1, "FusedBatchNormGradV3": 3}


def ops_in(job: Job, inputs: execution.Arrays) -> set[str]:
    graph = execution.graph_of(job, inputs).graph.as_graph_def()
    inner = [node for function in graph.library.function for node in function.node_def]
    return {node.op for node in (*graph.node, *inner)} - PLUMBING


def take_apart(job: Job, inputs: execution.Arrays) -> list[Job]:
    """Ops on variables are left out, as is whatever the CPU cannot run."""
    body = Traced(execution.graph_of(job, inputs)).main
    steps = []
    with tf.device(devices.CPU):
        known = {(name, 0): tf.constant(x) for name, x in zip(body.arguments, inputs.values())}
        for node in body.nodes:
            if any(ref not in known for ref in node.inputs):
                continue
            tensors = [known[ref] for ref in node.inputs]
            with contextlib.suppress(*execution.REFUSALS, AttributeError):
                for index, result in enumerate(_evaluate(node, tensors)):
                    known[node.name, index] = result
                if _is_portable(node, tensors):
                    steps.append(_as_job(job, node, tensors))
    return steps


def _evaluate(node: Node, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    if node.type == "Const":
        return [tf.constant(tf.make_ndarray(node.attr("value")))]
    if node.type == "ReadVariableOp":  # What is known for a handle is the variable's first value.
        return tensors
    return tf.nest.flatten(cpu_ops.call(node.type, **node_calls.call_of(node, tensors).arguments))


def _is_portable(node: Node, tensors: list[tf.Tensor]) -> bool:
    has_floats = any(tensor.dtype.name in FLOATS for tensor in tensors)
    saved = node.type == "FusedBatchNormGradV3" and node.attr("is_training")
    return node.type not in PLUMBING and not saved and has_floats


def _as_job(job: Job, node: Node, tensors: list[tf.Tensor]) -> Job:
    def as_input(tensor: tf.Tensor) -> object:
        if tensor.dtype == tf.int32:
            return tensor.numpy().tolist()
        item = node_calls.literal(tensor.numpy())
        return replace(item, dtype=None) if item.dtype == job.dtype else item

    case = Case(
        f"{job.case.name}/step {node.name.replace('/', '.')}",
        (node.type,),
        (node_calls.call_of(node, [as_input(tensor) for tensor in tensors]),),
        rounding="typical",
        slack=2.0,
        outputs=_SHARED_OUTPUTS.get(node.type),
    )
    return Job(case, job.dtype, job.mode, job.seed, origin=job)
