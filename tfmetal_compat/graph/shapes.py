"""Static shapes for a FunctionDef, whose nodes carry none."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfmetal_compat.graph import op_defs
from tfmetal_compat.graph.functions import FunctionDef, NodeDef


class Output(NamedTuple):
    reference: str  # As a FunctionDef spells it: "node:argument:position".
    dtype: Any
    shape: Any  # Known only for nodes that call functions.


class Inference:
    """Imports the body into a scratch graph, where TensorFlow's shape functions do the work."""

    def __init__(
        self,
        definition: FunctionDef,
        variables: Mapping[str, Any],
        outputs_of: Callable[[NodeDef], list[Output]],
    ) -> None:
        self._names: dict[str, str] = {}
        self._graph_def = tf.compat.v1.GraphDef()
        self._graph_def.versions.producer = tf.version.GRAPH_DEF_VERSION
        for index, argument in enumerate(definition.signature.input_arg):
            variable = variables.get(argument.name)
            if variable is None:
                shape = _argument_shape(definition, index)
                self._add_source(argument.name, "Placeholder", argument.type, shape)
            else:
                self._add_source(argument.name, "VarHandleOp", variable.dtype, variable.shape)
        copies = []
        for node in definition.node_def:
            outputs = outputs_of(node)
            if op_defs.find(node.op) is None or op_defs.function_attrs(node.op):
                for output in outputs:
                    self._add_source(output.reference, "Placeholder", output.dtype, output.shape)
            elif outputs:
                self._names.update({o.reference: f"{node.name}:{i}" for i, o in enumerate(outputs)})
                copies.append(node)
        for node in copies:
            self._add_copy(node)
        self._graph = tf.Graph()
        with self._graph.as_default():
            tf.graph_util.import_graph_def(self._graph_def, name="")

    def tensor(self, reference: str) -> Any:
        return self._graph.get_tensor_by_name(self._names[reference])

    def _add_source(self, reference: str, op: str, dtype: Any, shape: Any) -> None:
        node = self._graph_def.node.add(name=f"tfmetal_compat_source_{len(self._names)}", op=op)
        node.attr["dtype"].type = tf.as_dtype(dtype).as_datatype_enum
        node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
        self._names[reference] = f"{node.name}:0"

    def _add_copy(self, node: NodeDef) -> None:
        inputs = [self._names[name] for name in node.input if not name.startswith("^")]
        copy = self._graph_def.node.add(name=node.name, op=node.op, input=inputs)
        for name in node.attr:
            if not name.startswith("_") or name == "_output_shapes":
                copy.attr[name].CopyFrom(node.attr[name])


def _argument_shape(definition: FunctionDef, index: int) -> Any:
    if index in definition.arg_attr and "_output_shapes" in definition.arg_attr[index].attr:
        listed = definition.arg_attr[index].attr["_output_shapes"].list.shape
        return listed[0] if listed else None
    return None
