"""A FunctionDef as rules see it: nodes that know their neighbours and shapes."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Optional

import numpy as np
import tensorflow as tf

from tfmetal_compat.graph import devices, functions, op_defs
from tfmetal_compat.graph.functions import FunctionDef, HandleData, NodeDef, ShapeAndType
from tfmetal_compat.graph.op_defs import Unpack
from tfmetal_compat.graph.shapes import Inference, Output
from tfmetal_compat.graph.site import Site
from tfmetal_compat.runtime import xla

# What TensorFlow knows of the variable behind each resource argument; None where nothing.
Variables = tuple[Optional[HandleData], ...]

FUNCTION_MARK = "__tfmetal_compat_"  # It ends the name of the original, in that of a copy.
_RESOURCE = tf.resource.as_datatype_enum
_on_host: set[int] = set()  # The ids of handle data.
_PLAIN_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def node_name(reference: str) -> str:
    """ "name" from "name:output:0" or "^name"."""
    return reference.lstrip("^").partition(":")[0]


def variables_behind(tensors: Sequence[tf.Tensor]) -> Variables:
    handles = [t for t in tensors if getattr(t, "dtype", None) is tf.resource]
    return tuple(getattr(handle, "_handle_data", None) for handle in handles)


@contextlib.contextmanager
def noting_devices(tensors: Sequence[tf.Tensor]) -> Iterator[None]:
    """Meanwhile views know which of these variables are on the host. It is slow to ask."""
    handles = (t for t in tensors if getattr(t, "dtype", None) is tf.resource)
    on_host = [handle for handle in handles if devices.type_of(handle.device) == "CPU"]
    added = set(map(id, variables_behind(on_host))) - _on_host
    _on_host.update(added)
    try:
        yield
    finally:
        _on_host.difference_update(added)


class FunctionView:
    """Each index is built on first use, so a function that no rule looks into costs little."""

    def __init__(self, definition: FunctionDef, site: Site, variables: Variables) -> None:
        self.definition = definition
        self.site = site
        arguments = [a.name for a in definition.signature.input_arg if a.type == _RESOURCE]
        self._handles = dict(zip(arguments, variables)) if len(arguments) == len(variables) else {}
        self._resource_arguments = set(arguments)
        self.read_variables = False

    @cached_property
    def variables(self) -> dict[str, ShapeAndType]:
        """The dtype and shape of the variable behind each resource argument, where known."""
        self.read_variables |= bool(self._handles)
        known = {name: data for name, data in self._handles.items() if data is not None}
        return {name: data.shape_and_type[0] for name, data in known.items() if data.shape_and_type}

    @cached_property
    def nodes(self) -> dict[str, NodeDef]:
        return {node.name: node for node in self.definition.node_def}

    @cached_property
    def uses(self) -> Counter[str]:
        references = [name for node in self.definition.node_def for name in node.input]
        references += [*self.definition.ret.values(), *self.definition.control_ret.values()]
        return Counter(map(node_name, references))

    @cached_property
    def shapes(self) -> Inference:
        return Inference(self.definition, self.variables, self._outputs)

    def is_on_host(self, argument: str) -> bool:
        return id(self._handles[argument]) in _on_host

    def variables_passed_by(self, node: NodeDef) -> Variables:
        sources = (self._source(name) for name in node.input if not name.startswith("^"))
        passed = tuple(self._handles.get(n) for n in sources if n in self._resource_arguments)
        self.read_variables |= bool(passed)
        return passed

    def _source(self, reference: str) -> str:
        node = self.nodes.get(node_name(reference))
        while node is not None and node.op == "Identity":
            reference = node.input[0]
            node = self.nodes.get(node_name(reference))
        return reference

    def _outputs(self, node: NodeDef) -> list[Output]:
        """A node's outputs, with the shapes that TensorFlow cannot infer by itself."""
        if op_defs.find(node.op) is None:
            callee = self._callee(node, node.op)
            results = callee.definition.signature.output_arg
            slots = [op_defs.Slot(result.name, 0, tf.as_dtype(result.type)) for result in results]
            known = callee.result_shapes()
        else:
            slots, known = NodeOp(node, self).output_slots(), []
            if node.op in _PLAIN_CALLS:
                known = self._callee(node, node.attr["f"].func.name).result_shapes()
            elif "output_shapes" in node.attr:
                known = list(node.attr["output_shapes"].list.shape)
        known = known if len(known) == len(slots) else [None] * len(slots)
        return [
            Output(f"{node.name}:{slot.argument}:{slot.position}", slot.dtype, shape)
            for slot, shape in zip(slots, known)
        ]

    def result_shapes(self) -> list[tf.TensorShape]:
        results = self.definition.signature.output_arg
        return [self.shapes.tensor(self.definition.ret[result.name]).shape for result in results]

    def _callee(self, node: NodeDef, name: str) -> FunctionView:
        # Its copy may hide shapes in generated kernels.
        original = name.partition(FUNCTION_MARK)[0]
        return FunctionView(functions.fetch(original), self.site, self.variables_passed_by(node))


class NodeOp(op_defs.BaseOp):
    """A node of a function. See `rules.Op`."""

    eager = False

    def __init__(self, node: NodeDef, view: FunctionView) -> None:
        super().__init__(node.op, view.site.at(node.device))
        self.node = node
        self._view = view
        self.is_colocated = "_class" in node.attr
        self.is_inlined = xla.is_lowered(node)
        if self.is_colocated:
            self.on_gpu = False

    def _given(self, name: str, unpack: Unpack) -> object:
        return unpack(self.node.attr[name]) if name in self.node.attr else None

    def output_references(self) -> list[str]:
        return [f"{self.node.name}:{s.argument}:{s.position}" for s in self.output_slots()]

    def input_shape(self, index: int) -> tf.TensorShape:
        return self._view.shapes.tensor(self.node.input[index]).shape

    def output_shape(self, index: int = 0) -> tf.TensorShape:
        return self._view.shapes.tensor(self.output_references()[index]).shape

    def is_scalar(self, index: int) -> bool:
        producer = self.producer(index)
        if producer is None:
            variable = self._view.variables.get(self.node.input[index])
            return variable is not None and tf.TensorShape(variable.shape).rank == 0
        if producer.type == "Const":
            return not producer.attr("value").tensor_shape.dim
        return producer.type in ("Cast", "Identity", "ReadVariableOp") and producer.is_scalar(0)

    def literal(self, index: int) -> np.ndarray | None:
        producer = self.producer(index)
        if producer is None or producer.type != "Const":
            return None
        return tf.make_ndarray(producer.attr("value"))

    def constant(self, index: int) -> np.ndarray | None:
        value = self.literal(index)
        if value is not None or self.producer(index) is None:
            return value
        return tf.get_static_value(self._view.shapes.tensor(self.node.input[index]))

    def producer(self, index: int) -> NodeOp | None:
        node = self._view.nodes.get(node_name(self.node.input[index]))
        return None if node is None or op_defs.find(node.op) is None else NodeOp(node, self._view)

    def overwrites(self, read: object) -> bool:
        if not isinstance(read, NodeOp) or read.type != "ReadVariableOp":
            return False
        return read.node.input[0] == self.node.input[0] and f"^{read.node.name}" in self.node.input

    def is_sole_consumer(self, index: int) -> bool:
        return self._view.uses[node_name(self.node.input[index])] == 1
