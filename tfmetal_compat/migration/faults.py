"""What a traced function computes on the faulty GPU, worked out on the CPU."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfmetal_compat.graph.programs import Node, Program, callees
from tfmetal_compat.lowering import cells, recurrent
from tfmetal_compat.lowering.sizes import sizes_of
from tfmetal_compat.models.interpreter import CALLS, Interpreter, Position, Value
from tfmetal_compat.runtime.rules import Attributes

_PRODUCTS = ("MatMul", "BatchMatMulV2")
_RECURRENT_API = re.compile("(lstm|gru)_")


@dataclass
class _Made:
    """The op behind a value."""

    position: Position
    first_input: _Made | None
    consumers: int = 0

    def is_only_used_once(self, *ops: str) -> bool:
        return self.position.node.type in ops and self.consumers == 1


def lost_activations(program: Program) -> set[str]:
    """The paths of the Relu and Relu6 nodes that the plugin fuses into a product, and loses."""
    wiring = _Wiring(program)
    wiring.consume(wiring._run(program.main, [Value(None) for _ in program.main.arguments], ""))
    return {made.position.path for made in wiring.activations if _is_fused(made)}


def _is_fused(activation: _Made) -> bool:
    bias = activation.first_input
    if bias is None or not bias.is_only_used_once("BiasAdd") or bias.first_input is None:
        return False
    is_supported = activation.position.node.values["T"] in (tf.float32, tf.float16)
    return is_supported and bias.first_input.is_only_used_once(*_PRODUCTS)


class _Wiring(Interpreter):
    """Follows the edges as they are once calls are inlined, and computes nothing."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.activations: list[_Made] = []

    def consume(self, values: list[Value]) -> None:
        for value in values:
            if value.origin is not None:
                value.origin.consumers += 1

    def is_indivisible(self, node: Node) -> bool:
        return False

    def _dispatch(self, position: Position, inputs: list[Value]) -> list[Value]:
        functions = callees(position.node.definition)
        if not functions or position.node.type in CALLS:
            return super()._dispatch(position, inputs)
        for function in functions:  # Nothing is fused across the edge of a loop or a branch.
            arguments = [Value(None) for _ in self.program.body(function.name).arguments]
            self.consume(self.enter(position, function.name, arguments))
        return self.visit(position, inputs)

    def visit(self, position: Position, inputs: list[Value]) -> list[Value]:
        node = position.node
        if node.type == "Cast" and node.values["SrcT"] == node.values["DstT"]:
            return inputs
        self.consume(inputs)
        made = _Made(position, inputs[0].origin if inputs else None)
        if node.type in ("Relu", "Relu6"):
            self.activations.append(made)
        return [Value(None, made) for _ in node.outputs]


class FaultyGpu(Interpreter):
    """It notes which fused recurrent ops run. See `cells.scan` for `reset_first`."""

    def __init__(self, program: Program, reset_first: bool | None, only_recurrent: bool) -> None:
        super().__init__(program)
        self.lost = set() if only_recurrent else lost_activations(program)
        self.recurrent: dict[str, Node] = {}
        self.padded: set[str] = set()
        self._reset_first = reset_first

    def is_indivisible(self, node: Node) -> bool:
        return False

    def enter(self, position: Position, function: str, inputs: list[Value]) -> list[Value]:
        return super().enter(position, gpu_version(self.program, function), inputs)

    def visit(self, position: Position, inputs: list[Value]) -> list[Value]:
        node = position.node
        if position.path in self.lost:
            return inputs
        if node.type not in recurrent.FORWARD:
            return super().visit(position, inputs)
        self.recurrent[position.path] = node
        data: list[tf.Tensor] = [value.data for value in inputs]
        if data[4:] and min(data[4]) < data[0].shape[0 if node.values["time_major"] else 1]:
            self.padded.add(position.path)
        outputs = fused_recurrent(node.values, data[:4], self._reset_first)
        return [Value(output) for output in [*outputs, None, None]]


def gpu_version(program: Program, function: str) -> str:
    """Keras 2 gives each LSTM and GRU two functions, and TensorFlow picks by the device."""
    api = program.body(function).attr("api_implements")
    if not _RECURRENT_API.match(api):
        return function
    return next(iter(program.implementations(api, "__inference_gpu_")), function)


def fused_recurrent(
    attrs: Attributes,
    inputs: Sequence[tf.Tensor],
    reset_first: bool | None,
) -> list[tf.Tensor]:
    """The plugin's kernel: it reads no lengths, and has only the second bias, as its first."""
    x, h, c, params = inputs
    count = recurrent.GATES[attrs["rnn_mode"]] * sizes_of(h, 3)[2]
    weights, second_bias = params[: -2 * count], params[-count:]
    params = tf.concat([weights, second_bias, tf.zeros_like(second_bias)], 0)
    return cells.scan(attrs, x, h, c, params, reset_first=reset_first)
