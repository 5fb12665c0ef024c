"""Static shapes for a FunctionDef, whose nodes carry none."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple, Union

import tensorflow as tf
from tensorflow.python.grappler import item

from tfmetal_compat.graph import op_defs
from tfmetal_compat.graph.functions import FunctionDef, NodeDef, ShapeAndType

# A size, or the name of one that is known only at run time. Equal names are equal sizes.
Dim = Union[int, str]
Shape = tuple[Dim, ...]

_LARGEST_CONSTANT = 2**16  # In bytes. A larger one tells no shape, and is not worth a copy.
_UNKNOWN = "Placeholder"


class Output(NamedTuple):
    reference: str  # As a FunctionDef spells it: "node:argument:position".
    dtype: tf.DType
    shape: tf.TensorShape | None  # Known only for nodes that call functions.


class Inference:
    """Imports the body into a scratch graph, where TensorFlow's shape functions do the work."""

    def __init__(
        self,
        definition: FunctionDef,
        variables: Mapping[str, ShapeAndType],
        outputs_of: Callable[[NodeDef], list[Output]],
    ) -> None:
        self._names: dict[str, str] = {}
        self.outputs: dict[str, list[Output]] = {}  # By node.
        self._graph_def = tf.compat.v1.GraphDef()
        self._graph_def.versions.producer = tf.version.GRAPH_DEF_VERSION
        for index, argument in enumerate(definition.signature.input_arg):
            variable = variables.get(argument.name)
            if variable is None:
                shape = _argument_shape(definition, index)
                self._add_source(argument.name, _UNKNOWN, argument.type, shape)
            else:
                self._add_source(argument.name, "VarHandleOp", variable.dtype, variable.shape)
        copies = []
        for node in definition.node_def:
            outputs = self.outputs[node.name] = outputs_of(node)
            if op_defs.find(node.op) is None or op_defs.function_attrs(node.op):
                for output in outputs:
                    self._add_source(output.reference, _UNKNOWN, output.dtype, output.shape)
            elif node.op == "Const" and node.ByteSize() > _LARGEST_CONSTANT:
                shape = node.attr["value"].tensor.tensor_shape
                self._add_source(outputs[0].reference, _UNKNOWN, outputs[0].dtype, shape)
            elif outputs:
                self._names.update({o.reference: f"{node.name}:{i}" for i, o in enumerate(outputs)})
                copies.append(node)
        for node in copies:
            self._add_copy(node)

    def tensor(self, reference: str) -> tf.Tensor:
        return self._graph.get_tensor_by_name(self._names[reference])

    def symbolic(self) -> dict[str, Shape]:
        """Each shape of known rank, from Grappler, which follows an unknown size through ops."""
        meta = tf.compat.v1.MetaGraphDef(graph_def=self._graph_def)
        for source in (source for source in meta.graph_def.node if source.op == _UNKNOWN):
            # Grappler does not trust a Placeholder's shape. Elsewhere a FakeParam will not do:
            # TensorFlow 2.11 takes its uninitialized memory for a constant.
            source.op = "FakeParam"
        meta.collection_def["train_op"].node_list.value.append(self._graph_def.node[0].name)
        found, shapes = item.Item(meta).GetOpProperties(), {}
        for reference, name in self._names.items():
            node, _, index = name.partition(":")
            shape = found[node][int(index)].shape
            if not shape.unknown_rank:
                sizes = (dim.size for dim in shape.dim)
                shapes[reference] = tuple(_dim(size, name, at) for at, size in enumerate(sizes))
        return shapes

    @cached_property
    def _graph(self) -> tf.Graph:
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(self._graph_def, name="")
        return graph

    def _add_source(self, reference: str, op: str, dtype: object, shape: object) -> None:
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


def _dim(size: int, tensor: str, axis: int) -> Dim:
    """Grappler numbers the sizes that it can follow from -2 down."""
    return size if size >= 0 else f"{tensor}[{axis}]" if size == -1 else f"size {-size}"


def _argument_shape(definition: FunctionDef, index: int) -> object:
    if index in definition.arg_attr and "_output_shapes" in definition.arg_attr[index].attr:
        listed = definition.arg_attr[index].attr["_output_shapes"].list.shape
        return listed[0] if listed else None
    return None
