"""What the CPU computes for ops that it has no kernel for, in their layout or in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfmetal_compat.graph import functions
from tfmetal_compat.graph.programs import Node
from tfmetal_compat.lowering import cells, layouts, normalization

if TYPE_CHECKING:
    from tfmetal_compat.runtime.rules import Attributes

Reference = Callable[[Node, list[Any], dict[str, Any]], list[Any]]


def find(node: Node, precise: bool = False) -> Reference | None:
    """What stands in for the CPU's kernel, if anything must."""
    if node.type in layouts.ROLES and node.values["data_format"] in layouts.CHANNELS_LAST:
        return lambda node, inputs, attrs: [layouts.lower(node, *inputs)]  # type: ignore[arg-type]
    if node.type.startswith("CudnnRNNBackprop"):
        return _recurrent_gradient
    if node.type in ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"):
        return _recurrent
    if precise and node.type.startswith("FusedBatchNorm"):
        return _batch_norm_gradient if "Grad" in node.type else _batch_norm
    return None


def _named(node: Node, inputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
    return dict(zip((argument.name for argument in node.signature.input_arg), inputs))


def _padded(node: Node, outputs: list[tf.Tensor]) -> list[tf.Tensor]:
    """Adds the outputs that only the device's own kernels read."""
    return outputs + [tf.zeros([0], outputs[0].dtype)] * (len(node.outputs) - len(outputs))


def _recurrent(node: Node, inputs: list[tf.Tensor], attrs: Attributes) -> list[tf.Tensor]:
    return _padded(node, cells.scan(attrs, *inputs))


def _recurrent_gradient(node: Node, inputs: list[tf.Tensor], attrs: Attributes) -> list[tf.Tensor]:
    given = _named(node, inputs)
    x, h, c, params = sources = inputs[:4]
    upstream = [given[f"output{part}_backprop"] for part in ("", "_h", "_c")]
    with functions.gradient_tape() as tape:
        tape.watch(sources)
        outputs = cells.scan(attrs, x, h, c, params, given.get("sequence_lengths"))[
            : 3 if attrs["rnn_mode"] == "lstm" else 2
        ]
    return list(tape.gradient(outputs, sources, upstream[: len(outputs)], "zero"))


def _batch_norm(node: Node, inputs: list[tf.Tensor], attrs: Attributes) -> list[tf.Tensor]:
    return normalization.forward(attrs, *inputs)[: len(node.outputs)]


def _batch_norm_gradient(node: Node, inputs: list[tf.Tensor], attrs: Attributes) -> list[tf.Tensor]:
    return normalization.backward(attrs, *inputs)
