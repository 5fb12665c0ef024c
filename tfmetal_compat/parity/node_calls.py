"""A graph's nodes and tensors in the terms of a case."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfmetal_compat.graph import op_defs
from tfmetal_compat.graph.programs import Node
from tfmetal_compat.parity import values
from tfmetal_compat.parity.spec import Arguments, Call, Input


def call_of(node: Node, inputs: Sequence[object]) -> Call:
    """The node as a call of its wrapper in `tf.raw_ops`, with one of `inputs` for each tensor."""
    parameters = op_defs.parameters(node.type)
    pairs = list(zip(node.input_slots(), inputs))
    arguments: Arguments = {}
    for name, argument in zip(parameters, node.signature.input_arg):
        given = [value for slot, value in pairs if slot.argument == argument.name]
        arguments[name] = given if argument.number_attr or argument.type_list_attr else given[0]
    for name, value in node.attrs().items():
        arguments[name if name in parameters else f"{name}_"] = _plain(value)
    return Call(node.type, arguments)


def literal(array: np.ndarray) -> Input:
    """An input with exactly these values."""
    items = array if array.dtype.kind in "iubc" else array.astype("float64")
    return Input(values.given, array.shape, (items.ravel().tolist(),), array.dtype.name)


def _plain(value: object) -> object:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, tf.TensorShape):
        return None if value.rank is None else value.as_list()
    return value.name if isinstance(value, tf.DType) else value
