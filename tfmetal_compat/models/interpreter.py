"""Runs a traced program one op at a time, into its calls and loops, so that each can be watched."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfmetal_compat.graph import devices, replay
from tfmetal_compat.graph.programs import Body, Node, Program
from tfmetal_compat.models import randomness, references

CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_LOOPS = {"While", "StatelessWhile"}
_CONDITIONS = {"If", "StatelessIf"}
_SWITCHES = {"Case", "StatelessCase"}
_PASS_THROUGH = {"Identity", "IdentityN", "StopGradient", "PreventGradient", "NoOp"}


Data = replay.Data  # In a script's check also the stand-in for an iterator.


class Value(NamedTuple):
    data: Data
    origin: Any = None  # Whatever a subclass wants to know of it later.


class Position(NamedTuple):
    """Where a node stands."""

    node: Node
    body: Body
    caller: str  # The path of the node that called its function, and "/".

    @property
    def path(self) -> str:
        """Its name once every function is inlined."""
        return self.caller + self.node.name


class Interpreter:
    """Computes on `device`. With `precise`, the inputs are float64 and so is all the arithmetic."""

    def __init__(self, program: Program, device: str = devices.CPU, precise: bool = False) -> None:
        self.program, self.device, self.precise = program, device, precise

    def run(self, inputs: Sequence[Data]) -> list[Data]:
        with tf.device(self.device):
            values = self._run(self.program.main, [Value(item) for item in inputs], "")
        return [value.data for value in values]

    def visit(self, position: Position, inputs: list[Value]) -> list[Value]:
        """Runs one op. Subclasses watch here."""
        return [
            Value(item) for item in self.compute(position.node, [value.data for value in inputs])
        ]

    def enter(self, position: Position, function: str, inputs: list[Value]) -> list[Value]:
        """Runs a function that the node calls."""
        return self._run(self.program.body(function), inputs, f"{position.path}/")

    def compute(self, node: Node, inputs: list[Data]) -> list[Data]:
        if node.type == "Const":
            return [self._constant(node)]
        if node.type in CALLS:
            return self._call(node, inputs)
        if randomness.is_random(node.type):
            return randomness.draw(node, inputs)
        attrs = node.values
        if self.precise:
            attrs = {name: _widened_type(value) for name, value in attrs.items()}
        reference = references.find(node, self.precise) if self.device == devices.CPU else None
        return (reference or replay.run_op)(node, inputs, attrs)

    def is_indivisible(self, node: Node) -> bool:
        """Whether the device may run something else than this call's ops: XLA's code, or the
        CudnnRNN that replaces the loop of Keras 2's LSTM and GRU."""
        return node.wants_xla or bool(self.program.body(node.values["f"]).attr("api_implements"))

    def _run(self, body: Body, arguments: list[Value], caller: str) -> list[Value]:
        values = {(name, 0): value for name, value in zip(body.arguments, arguments)}
        uses = body.uses.copy()
        for node in body.nodes:
            inputs = [values[ref] for ref in node.inputs]
            for ref in node.inputs:
                uses[ref] -= 1
                if not uses[ref]:
                    del values[ref]
            outputs = self._dispatch(Position(node, body, caller), inputs)
            refs = ((node.name, index) for index in range(len(outputs)))
            values.update((ref, value) for ref, value in zip(refs, outputs) if uses[ref])
        return [values[ref] for ref in body.results]

    def _dispatch(self, position: Position, inputs: list[Value]) -> list[Value]:
        node, enter = position.node, functools.partial(self.enter, position)
        if node.type in _PASS_THROUGH:
            return inputs
        if node.type in CALLS and not self.is_indivisible(node):
            return enter(node.values["f"], inputs)
        if node.type in _LOOPS:
            while enter(node.values["cond"], inputs)[0].data:
                # No device fuses ops across the turns of a loop.
                inputs = enter(node.values["body"], [Value(value.data) for value in inputs])
            return [Value(value.data) for value in inputs]
        if node.type in _CONDITIONS:
            return enter(
                node.values["then_branch" if inputs[0].data else "else_branch"], inputs[1:]
            )
        if node.type in _SWITCHES:
            branches, index = node.values["branches"], int(tf.convert_to_tensor(inputs[0].data))
            return enter(branches[index if 0 <= index < len(branches) else -1], inputs[1:])
        return self.visit(position, inputs)

    def _constant(self, node: Node) -> tf.Tensor:
        dtype = node.values["dtype"]
        value = tf.constant(tf.make_ndarray(node.values["value"]), dtype)
        return tf.cast(value, tf.float64) if self.precise and dtype.is_floating else value

    def _call(self, node: Node, inputs: list[Data]) -> list[Data]:
        unwatched = Interpreter(self.program, self.device, self.precise)
        body = self.program.body(node.values["f"])
        try:
            return [value.data for value in unwatched._run(body, [*map(Value, inputs)], "")]
        except tf.errors.OpError:
            if self.precise or not node.wants_xla:
                raise
        # On the CPU, only XLA has such ops as the gradients of a grouped convolution.
        results = dict(enumerate(node.values["Tout"]))
        return replay.group_function([(node, range(len(inputs)))], inputs, results, True)(inputs)


def _widened_type(value: object) -> object:
    if isinstance(value, list):
        return [_widened_type(item) for item in value]
    return tf.float64 if isinstance(value, tf.DType) and value.is_floating else value
