"""Reading ops' signatures and attributes."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.framework import op_def_registry

from tfmetal_compat.runtime import kernels
from tfmetal_compat.runtime.site import Site

OpDef = Any

# `tf.raw_ops` leaves these out.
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
def _attr_defs(op: str) -> dict[str, Any]:
    return {attr.name: attr for attr in op_def_registry.get(op).attr}


@cache
def function_attrs(op: str) -> tuple[str, ...]:
    """The attributes through which this op calls functions."""
    return tuple(name for name, attr in _attr_defs(op).items() if "func" in attr.type)


def _unpack(attr_value: Any, attr_type: str) -> Any:
    if attr_type.startswith("list("):
        return getattr(attr_value.list, _FIELDS[attr_type[5:-1]][0])
    return getattr(attr_value, _FIELDS[attr_type][0])


class Slot(NamedTuple):
    """One tensor among an op's inputs or outputs."""

    argument: str
    position: int
    dtype: Any


class BaseOp:
    """What an eager op and a node have in common. See `rules.Op`."""

    eager: bool

    def __init__(self, op_type: str, site: Site) -> None:
        self.type = op_type
        self.site = site
        self.on_cpu = site.on_cpu
        self.on_gpu = not (site.on_cpu or site.portable)
        self.lost_xla = site.lost_xla

    def _given(self, name: str, unpack: Callable[[Any], Any]) -> Any:
        """The attribute's plain value, or None if it was left out."""
        raise NotImplementedError

    def attr(self, name: str) -> Any:
        definition = _attr_defs(self.type)[name]
        value = self._given(name, lambda proto: _unpack(proto, definition.type))
        if value is None:
            value = _unpack(definition.default_value, definition.type)
        if definition.type.startswith("list("):
            return [_FIELDS[definition.type[5:-1]][1](item) for item in value]
        return _FIELDS[definition.type][1](value)

    def attrs(self) -> dict[str, Any]:
        inferred = {
            name
            for argument in op_def_registry.get(self.type).input_arg
            for name in (argument.type_attr, argument.number_attr, argument.type_list_attr)
        }
        return {name: self.attr(name) for name in _attr_defs(self.type) if name not in inferred}

    def has_kernel(self, device_type: str = "GPU") -> bool:
        names = [name for name, attr in _attr_defs(self.type).items() if "type" in attr.type]
        return kernels.has_kernel(self.type, {name: self.attr(name) for name in names}, device_type)

    def rerun(self, *inputs: Any, **attrs: Any) -> list[Any]:
        arguments, rest = {**self.attrs(), **attrs}, list(inputs)
        for argument in op_def_registry.get(self.type).input_arg:
            count = len(self._slots([argument]))
            tensors, rest = rest[:count], rest[count:]
            is_list = argument.number_attr or argument.type_list_attr
            arguments[argument.name] = tensors if is_list else tensors[0]
        safe = {name + "_" * keyword.iskeyword(name): value for name, value in arguments.items()}
        wrappers = gen_xla_ops if self.type in XLA_OPS else tf.raw_ops
        return as_outputs(getattr(wrappers, self.type)(**safe))

    def input_slots(self) -> list[Slot]:
        return self._slots(op_def_registry.get(self.type).input_arg)

    def output_slots(self) -> list[Slot]:
        return self._slots(op_def_registry.get(self.type).output_arg)

    def _slots(self, arguments: Iterable[Any]) -> list[Slot]:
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


def as_outputs(result: Any) -> list[Any]:
    """The tensors in what an op wrapper or a rule returned, which is nothing for a bare effect."""
    return [
        tf.convert_to_tensor(item)
        for item in tf.nest.flatten(result)
        if item is not None and not isinstance(item, tf.Operation)
    ]
