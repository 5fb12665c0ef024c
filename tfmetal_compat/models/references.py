"""What the CPU computes for ops that it has no kernel for, in their layout or in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfmetal_compat.graph.programs import Node
from tfmetal_compat.lowering import cpu_ops, layouts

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


def _named(node: Node, inputs: list[Any]) -> dict[str, Any]:
    return dict(zip((argument.name for argument in node.signature.input_arg), inputs))


def _padded(node: Node, outputs: list[Any]) -> list[Any]:
    """Adds the outputs that only the device's own kernels read."""
    return outputs + [tf.zeros([0], outputs[0].dtype)] * (len(node.outputs) - len(outputs))


def _recurrent(node: Node, inputs: list[Any], attrs: dict[str, Any]) -> list[Any]:
    return _padded(node, _unroll(_named(node, inputs), attrs))


def _recurrent_gradient(node: Node, inputs: list[Any], attrs: dict[str, Any]) -> list[Any]:
    given = _named(node, inputs)
    sources = [given[name] for name in ("input", "input_h", "input_c", "params")]
    upstream = [given[f"output{part}_backprop"] for part in ("", "_h", "_c")]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = _unroll(given, attrs)[: 3 if attrs["rnn_mode"] == "lstm" else 2]
    return list(tape.gradient(outputs, sources, upstream[: len(outputs)], "zero"))


def _unroll(given: dict[str, Any], attrs: dict[str, Any]) -> list[Any]:
    """One LSTM or GRU layer in one direction, with the parameters packed as Keras packs them."""
    lstm, time_axis = attrs["rnn_mode"] == "lstm", 0 if attrs.get("time_major", True) else 1
    steps = tf.unstack(given["input"], axis=time_axis)
    h = tf.squeeze(given["input_h"], time_axis)
    c = tf.squeeze(given["input_c"], time_axis) if lstm else h
    gates, features, units = 4 if lstm else 3, steps[0].shape[-1], h.shape[-1]
    sizes = [gates * units * width for width in (features, units, 1, 1)]
    kernel, recurrent, bias, recurrent_bias = tf.split(given["params"], sizes)
    kernel, recurrent = tf.reshape(kernel, [-1, features]), tf.reshape(recurrent, [-1, units])
    lengths = given.get("sequence_lengths", tf.fill([h.shape[0]], len(steps)))
    outputs = []
    for time, x in enumerate(steps):
        from_x = tf.split(tf.matmul(x, kernel, transpose_b=True) + bias, gates, 1)
        from_h = tf.split(tf.matmul(h, recurrent, transpose_b=True) + recurrent_bias, gates, 1)
        first, second = (tf.sigmoid(from_x[gate] + from_h[gate]) for gate in (0, 1))
        if lstm:
            next_c = second * c + first * tf.tanh(from_x[2] + from_h[2])
            next_h = tf.sigmoid(from_x[3] + from_h[3]) * tf.tanh(next_c)
        else:
            if tf.test.is_built_with_cuda():  # Keras swaps the two gates for cuDNN alone.
                first, second = second, first
            next_c = next_h = first * h + (1 - first) * tf.tanh(from_x[2] + second * from_h[2])
        live = (time < lengths)[:, None]
        h, c = tf.where(live, next_h, h), tf.where(live, next_c, c)
        outputs.append(tf.where(live, next_h, tf.zeros_like(h)))
    return [tf.stack(outputs, time_axis), *(tf.expand_dims(state, time_axis) for state in (h, c))]


def _batch_norm(node: Node, inputs: list[Any], attrs: dict[str, Any]) -> list[Any]:
    return _padded(node, cpu_ops.batch_norm(*inputs, **attrs))


def _batch_norm_gradient(node: Node, inputs: list[Any], attrs: dict[str, Any]) -> list[Any]:
    upstream, x, scale, mean, variance = inputs[:5]
    offset = tf.zeros_like(scale)
    sources = [x, scale, offset]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        y = cpu_ops.batch_norm(x, scale, offset, mean, variance, **attrs)[0]
    return _padded(node, list(tape.gradient(y, sources, upstream)))
