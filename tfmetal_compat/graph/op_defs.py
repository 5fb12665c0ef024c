"""Reading ops' signatures and attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_library, op_def_registry

from tfmetal_compat.graph import registry
from tfmetal_compat.graph.site import Site

Unpack = Callable[[AttrValue], object]

XLA_OPS = frozenset(name for name in dir(gen_xla_ops) if name.startswith("Xla"))

# Attribute type -> the field of AttrValue that holds it, and how to make a Python value.
_FIELDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "string": ("s", lambda text: tf.compat.as_bytes(text).decode("utf-8", "surrogateescape")),
    "int": ("i", int),
    "float": ("f", float),
    "bool": ("b", bool),
    "type": ("type", tf.as_dtype),
    "shape": ("shape", tf.TensorShape),
    "tensor": ("tensor", lambda value: value),
    "func": ("func", lambda value: value),
}


def find(op: str) -> OpDef | None:
    """None if this is no op, as for the name of a function."""
    return op_def_registry.get(op)


@cache
def _attr_defs(op: str) -> dict[str, OpDef.AttrDef]:
    return {attr.name: attr for attr in op_def_registry.get(op).attr}


def attribute_names(op: str) -> Collection[str]:
    return _attr_defs(op).keys()


@cache
def function_attrs(op: str) -> tuple[str, ...]:
    """The attributes through which this op calls functions."""
    return tuple(name for name, attr in _attr_defs(op).items() if "func" in attr.type)


@cache
def is_stateful(op: str) -> bool:
    """A function may be."""
    definition = find(op)
    return definition is None or definition.is_stateful


@cache
def first_output(op: str) -> str:
    return op_def_registry.get(op).output_arg[0].name


def input_count(op: str) -> int:
    return len(op_def_registry.get(op).input_arg)


def set_attrs(node: NodeDef, attrs: Mapping[str, object]) -> None:
    for name, value in attrs.items():
        if isinstance(value, tf.DType):
            node.attr[name].type = value.as_datatype_enum
        else:
            attr_type = _attr_defs(node.op)[name].type
            node.attr[name].CopyFrom(op_def_library.value_to_attr_value(value, attr_type, name))


def _unpack(attr_value: AttrValue, attr_type: str) -> object:
    if attr_type.startswith("list("):
        return getattr(attr_value.list, _FIELDS[attr_type[5:-1]][0])
    return getattr(attr_value, _FIELDS[attr_type][0])


def _plain(value: Any, attr: OpDef.AttrDef) -> object:
    if attr.type.startswith("list("):
        return [_FIELDS[attr.type[5:-1]][1](item) for item in value]
    return _FIELDS[attr.type][1](value)


class Slot(NamedTuple):
    """One tensor among an op's inputs or outputs."""

    argument: str
    position: int
    dtype: tf.DType


class BaseOp:
    """What an eager op and a node have in common. See `rules.Op`."""

    eager: bool
    is_colocated = is_inlined = False

    def __init__(self, op_type: str, site: Site) -> None:
        self.type = op_type
        self.site = site
        self.on_cpu = site.on_cpu
        self.on_gpu = not (site.on_cpu or site.portable)
        self.lost_xla = site.lost_xla

    def _given(self, name: str, unpack: Unpack) -> object:
        """The attribute's plain value, or None if it was left out."""
        raise NotImplementedError

    def attr(self, name: str) -> Any:
        definition = _attr_defs(self.type)[name]
        value = self._given(name, lambda proto: _unpack(proto, definition.type))
        if value is None:
            value = _unpack(definition.default_value, definition.type)
        return _plain(value, definition)

    def attrs(self) -> dict[str, Any]:
        inferred = {
            name
            for argument in op_def_registry.get(self.type).input_arg
            for name in (argument.type_attr, argument.number_attr, argument.type_list_attr)
        }
        return {name: self.attr(name) for name in _attr_defs(self.type) if name not in inferred}

    def has_kernel(self, device_type: str = "GPU") -> bool:
        names = [name for name, attr in _attr_defs(self.type).items() if "type" in attr.type]
        return registry.has_kernel(
            self.type, {name: self.attr(name) for name in names}, device_type
        )

    def rerun(self, *inputs: tf.Tensor, **attrs: object) -> list[tf.Tensor]:
        tensors = [tf.convert_to_tensor(tensor) for tensor in inputs]
        values, rest = {**self.attrs(), **attrs}, tensors
        for argument in op_def_registry.get(self.type).input_arg:
            count = len(self._slots([argument]))
            given, rest = rest[:count], rest[count:]
            values.update(_inferred_attrs(argument, given))
        return emit(self.type, tensors, values, len(self.output_slots()))

    def input_slots(self) -> list[Slot]:
        return self._slots(op_def_registry.get(self.type).input_arg)

    def output_slots(self) -> list[Slot]:
        return self._slots(op_def_registry.get(self.type).output_arg)

    def _slots(self, arguments: Iterable[OpDef.ArgDef]) -> list[Slot]:
        slots = []
        for argument in arguments:
            if argument.type_list_attr:
                dtypes = self.attr(argument.type_list_attr)
            else:
                dtype = self.attr(argument.type_attr) if argument.type_attr else argument.type
                count = self.attr(argument.number_attr) if argument.number_attr else 1
                dtypes = [tf.as_dtype(dtype)] * count
            slots += [Slot(argument.name, i, dtype) for i, dtype in enumerate(dtypes)]
        return slots


def _inferred_attrs(argument: OpDef.ArgDef, tensors: list[tf.Tensor]) -> dict[str, object]:
    inferred = {
        argument.number_attr: len(tensors),
        argument.type_list_attr: [tensor.dtype for tensor in tensors],
        argument.type_attr: tensors[0].dtype if tensors else None,
    }
    return {name: value for name, value in inferred.items() if name and value is not None}


@cache
def parameters(op: str) -> list[str]:
    """The arguments of its wrapper in `tf.raw_ops`: the inputs in order, then the attributes."""
    return list(inspect.signature(getattr(tf.raw_ops, op)).parameters)


def call(op: str, attrs: Mapping[str, object], *inputs: tf.Tensor) -> tf.Tensor:
    return getattr(tf.raw_ops, op)(**dict(zip(parameters(op), inputs)), **attrs)


def with_defaults(op: str, given: Mapping[str, object]) -> dict[str, object]:
    """Exactly the attributes that the op has in this release of TensorFlow."""
    return {
        name: given[name] if name in given else _plain(_unpack(attr.default_value, attr.type), attr)
        for name, attr in _attr_defs(op).items()
    }


def emit(
    op: str, inputs: list[tf.Tensor], attrs: dict[str, object], output_count: int
) -> list[tf.Tensor]:
    """By the names in the op's definition: the wrappers in `tf.raw_ops` rename arguments."""
    definitions = _attr_defs(op)
    if tf.executing_eagerly():
        flat = [x for n, v in attrs.items() for x in (n, _eager_value(v, definitions[n].type))]
        return list(execute.execute(op, output_count, inputs, tuple(flat), context.context()))
    protos = {
        name: op_def_library.value_to_attr_value(value, definitions[name].type, name)
        for name, value in attrs.items()
    }
    graph = tf.compat.v1.get_default_graph()
    return list(graph._create_op_internal(op, inputs, name=op.lstrip("_"), attrs=protos).outputs)


def _eager_value(value: Any, attr_type: str) -> object:
    if attr_type.startswith("list("):
        return [_eager_value(item, attr_type[5:-1]) for item in value]
    if attr_type == "shape":
        return execute.make_shape(value, "shape")
    return tf.as_dtype(value).as_datatype_enum if attr_type == "type" else value


def as_outputs(result: object) -> list[tf.Tensor]:
    """The tensors in what an op wrapper or a rule returned, which is nothing for a bare effect."""
    return [
        tf.convert_to_tensor(item)
        for item in tf.nest.flatten(result)
        if item is not None and not isinstance(item, tf.Operation)
    ]
