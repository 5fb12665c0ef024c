"""Turns a rule's TensorFlow code into nodes that can stand in for one node."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import tensorflow as tf

from tfmetal_compat.graph import functions, op_defs
from tfmetal_compat.graph.functions import FunctionDef
from tfmetal_compat.runtime.function_view import NodeOp
from tfmetal_compat.runtime.rules import Rule


class Template(NamedTuple):
    definition: FunctionDef
    # The traces whose inner functions, such as a loop's body, the nodes call. TensorFlow
    # unregisters those when the trace is collected.
    owners: list[object]


def absorbed(rule: Rule, op: NodeOp) -> list[NodeOp]:
    """The nodes that the rule swallows, the nearest first."""
    found: list[NodeOp] = []
    producer = None if rule.absorbs is None else op.producer(rule.absorbs)
    while producer is not None:
        found.append(producer)
        producer = producer.producer(0) if len(found) < rule.depth else None
    return found


def replaced_inputs(rule: Rule, op: NodeOp) -> list[tuple[NodeOp, int]]:
    """What `lower` receives, each as an op and the index of one of its inputs."""
    inputs, at = [(op, index) for index in range(len(op.input_slots()))], rule.absorbs or 0
    for producer in absorbed(rule, op):
        inputs[at : at + 1] = [(producer, index) for index in range(len(producer.input_slots()))]
    return inputs


def key(rule: Rule, op: NodeOp) -> Hashable:
    """Equal for nodes that can share a template."""
    inputs = replaced_inputs(rule, op)
    nodes = [owner.node for owner in dict.fromkeys([op, *(owner for owner, _ in inputs)])]
    attrs = [
        (node.op, name, node.attr[name].SerializeToString())
        for node in nodes
        for name in sorted(node.attr)
        if not name.startswith("_")
    ]
    shapes = []
    if rule.static_shapes:
        shapes += [owner.input_shape(index) for owner, index in inputs]
        shapes += [op.output_shape(index) for index in range(len(op.output_slots()))]
    variant = rule.variant(op) if rule.variant else None
    return rule, op.type, op.site, op.on_gpu, tuple(attrs), repr(shapes), repr(variant)


def trace(rule: Rule, op: NodeOp) -> Template:
    specs = [
        tf.TensorSpec(
            owner.input_shape(index) if rule.static_shapes else None,
            owner.input_slots()[index].dtype,
        )
        for owner, index in replaced_inputs(rule, op)
    ]
    pending = [op]  # Emptied by the trace, so that a kept one does not hold the whole function.

    def lowered(*inputs: tf.Tensor) -> list[tf.Tensor]:
        return op_defs.as_outputs(rule.lower(pending.pop(), *inputs))

    with functions.unobserved(), tf.device(None):
        concrete = tf.function(lowered, autograph=False).get_concrete_function(*specs)
    expected, found = [s.dtype for s in op.output_slots()], [t.dtype for t in concrete.outputs]
    if found != expected or concrete.captured_inputs:
        raise TypeError(f"its rule gives {found} for {expected}, or captures an eager tensor")
    definition = functions.fetch(tf.compat.as_str(concrete.name))
    calls = any(op_defs.function_attrs(node.op) for node in definition.node_def)
    return Template(definition, [concrete] if calls else [])
