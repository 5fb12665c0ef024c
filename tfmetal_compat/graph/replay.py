"""Runs the nodes of a `Program`: one eagerly, a few as a function, or all on other variables."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Union

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.python.eager import context, execute
from tensorflow.python.ops import resource_variable_ops

from tfmetal_compat.graph import functions
from tfmetal_compat.graph.programs import Node, Program, callees

if TYPE_CHECKING:
    from tensorflow.core.framework.function_pb2 import FunctionDef

# Where an input of a grouped node comes from: an argument, or a member and its output.
Source = Union[int, tuple[int, int]]
_numbers = itertools.count()


class Slot:
    """A variable on the current device, far cheaper to make than a `tf.Variable`."""

    def __init__(self, value: Any) -> None:
        self.dtype, self.shape = value.dtype, value.shape
        self.handle = resource_variable_ops.eager_safe_variable_handle(
            value, value.shape, shared_name=None, name="slot", graph_mode=False
        )
        tf.raw_ops.AssignVariableOp(resource=self.handle, value=value)

    def read(self) -> tf.Tensor:
        return tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self.dtype)


Data = Union[tf.Tensor, Slot]


def read_variable(capture: tf.Tensor) -> tf.Tensor:
    """The value behind a captured handle, or None if it is no variable's."""
    data = getattr(capture, "_handle_data", None) if capture.dtype == tf.resource else None
    if data is None or len(data.shape_and_type) != 1:
        return None
    return tf.raw_ops.ReadVariableOp(resource=capture, dtype=data.shape_and_type[0].dtype)


def run_op(
    node: Node, inputs: Sequence[Any], attrs: Mapping[str, object] | None = None
) -> list[tf.Tensor]:
    """Runs the node eagerly on the current device, with its own attributes or with `attrs`."""
    flat = itertools.chain.from_iterable(
        (name, _for_execute(value)) for name, value in (attrs or node.values).items()
    )
    return _execute(node.type, len(node.outputs), inputs, tuple(flat))


class Function:
    """A function definition that TensorFlow knows, under a new name, while this object lives."""

    def __init__(self, definition: FunctionDef, needs: Sequence[Function] = ()) -> None:
        self.name = definition.signature.name = f"tfmetal_compat_replay_{next(_numbers)}"
        self._outputs = len(definition.signature.output_arg)
        self._needs = needs
        context.ensure_initialized()
        functions.register(definition)
        self._removal = weakref.finalize(self, functions.remove, self.name)
        self._removal.atexit = False

    def __call__(self, inputs: Sequence[Any]) -> list[tf.Tensor]:
        options = context.context().function_call_options
        attrs = ("executor_type", "", "config_proto", options.config_proto_serialized)
        try:
            return _execute(self.name, self._outputs, inputs, attrs)
        except tf.errors.OpError:
            self._removal.detach()  # Its part on the other device may still be running.
            raise


def group_function(
    members: Sequence[tuple[Node, Sequence[Source]]],
    arguments: Sequence[Data],
    results: Mapping[int, tf.Tensor],
    static_shapes: bool,
) -> Function:
    return Function(group_definition(members, arguments, results, static_shapes))


def group_definition(
    members: Sequence[tuple[Node, Sequence[Source]]],
    arguments: Sequence[Data],
    results: Mapping[int, tf.Tensor],
    static_shapes: bool,
) -> functions.FunctionDef:
    """A function of these nodes alone. `results` has the dtype of each of the last one's outputs
    that it returns; all else stays inside, so that the device is free to fuse it."""
    definition = function_pb2.FunctionDef()
    for index, argument in enumerate(arguments):
        dtype = tf.resource if isinstance(argument, Slot) else argument.dtype
        definition.signature.input_arg.add(name=f"a{index}", type=dtype.as_datatype_enum)
        if dtype != tf.resource:
            shape = (
                argument.shape if static_shapes else tf.TensorShape([None] * len(argument.shape))
            )
            definition.arg_attr[index].attr["_output_shapes"].list.shape.append(shape.as_proto())

    def spell(source: Source) -> str:
        if isinstance(source, int):
            return f"a{source}"
        return f"n{source[0]}:{members[source[0]][0].outputs[source[1]]}"

    for index, (node, sources) in enumerate(members):
        copy = definition.node_def.add(name=f"n{index}", op=node.type, input=map(spell, sources))
        for name, value in node.definition.attr.items():
            if name not in ("_class", "_output_shapes"):
                copy.attr[name].CopyFrom(value)
    last = len(members) - 1
    for output, dtype in results.items():
        # As in a traced function: an optimizer may not replace the very node that is returned.
        name = f"out{output}"
        identity = definition.node_def.add(name=name, op="Identity", input=[spell((last, output))])
        identity.attr["T"].type = dtype.as_datatype_enum
        definition.signature.output_arg.add(name=f"r{output}", type=dtype.as_datatype_enum)
        definition.ret[f"r{output}"] = f"{name}:output:0"
    if any(argument.type == tf.resource for argument in definition.signature.input_arg):
        definition.signature.is_stateful = True
        definition.signature.control_output.append("effect")
        definition.control_ret["effect"] = f"n{last}"
    return definition


def whole_function(program: Program, edit: Callable[[FunctionDef], bool]) -> Function:
    """A copy of the program. `edit` may change each definition, and says whether it did."""
    copies: dict[str, Function | None] = {}

    def edited(original: FunctionDef) -> tuple[FunctionDef, bool]:
        definition = function_pb2.FunctionDef()
        definition.CopyFrom(original)
        changed = edit(definition)
        for entry in (entry for node in definition.node_def for entry in callees(node)):
            if entry.name not in copies:
                callee, differs = edited(program.body(entry.name).definition)
                copies[entry.name] = Function(callee) if differs else None
            if copy := copies[entry.name]:
                entry.name, changed = copy.name, True
        return definition, changed

    main, _ = edited(program.main.definition)
    return Function(main, [copy for copy in copies.values() if copy])


def _execute(
    name: str, outputs: int, inputs: Sequence[Any], attrs: tuple[object, ...]
) -> list[tf.Tensor]:
    tensors = [item.handle if isinstance(item, Slot) else item for item in inputs]
    return list(execute.execute(name, outputs, tensors, attrs, context.context()) or ())


def _for_execute(value: Any) -> object:
    if isinstance(value, list):
        return [_for_execute(item) for item in value]
    if isinstance(value, tf.TensorShape):
        return None if value.rank is None else value.as_list()
    return value.as_datatype_enum if isinstance(value, tf.DType) else value
