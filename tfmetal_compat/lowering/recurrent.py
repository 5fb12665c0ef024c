"""LSTM and GRU on the plugin's fused kernel, asking of it only what it does right.

The kernel gets one more input feature and one more hidden unit, and never a mask.

GRU: the feature is 1 and the unit is held at 1, so their weights are the two biases.
LSTM: the feature marks padding, where its weights close the gates and so keep the cell. The unit
tells which initial state's gradient is which: that of its c is 1, and that of its h is 0.

Padding comes last, so the final h is the output at the last real step.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfmetal_compat.lowering.sizes import sizes_of
from tfmetal_compat.runtime.rules import Op

FORWARD = ("CudnnRNNV3", "CudnnRNN", "CudnnRNNV2")
BACKWARD = ("CudnnRNNBackpropV3", "CudnnRNNBackprop", "CudnnRNNBackpropV2")
GATES = {"lstm": 4, "gru": 3}

# sigmoid(-30) is 1e-13. Far more could overflow a sigmoid that is built on a fast tanh.
_SATURATED = 30.0


def forward(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    layer = _Layer(op, inputs)
    y, _, c, *scratch = op.rerun(*layer.inputs(), is_training=True)
    y = _shrunk(y)
    last_h = tf.reduce_sum(_only(layer.is_last, y), layer.time_axis, keepdims=True)
    h = tf.where(layer.is_empty, layer.h, last_h)
    c = tf.where(layer.is_empty, layer.c, _shrunk(c)) if layer.is_lstm else c
    return [_only(layer.is_real, y), h, c, *scratch]


def backward(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    layer = _Layer(op, inputs)
    y, h, c, d_y, d_h, d_c, *scratch = inputs[layer.count :]
    results = [_grown(y, layer.extra_h), _grown(h, layer.extra_h), layer.grown_c(c)]
    into_y = _only(layer.is_real, d_y) + _only(layer.is_last, d_h)
    none = tf.broadcast_to(tf.zeros([], h.dtype), tf.shape(results[1]))
    upstream = [_grown(into_y), none, layer.grown_c(d_c, 1)]
    d_x, d_h0, d_c0, d_params = op.rerun(*layer.inputs(), *results, *upstream, *scratch)
    if layer.is_lstm:
        is_swapped = d_h0[:, :, -1:] > 0.5
        d_h0, d_c0 = tf.where(is_swapped, d_c0, d_h0), tf.where(is_swapped, d_h0, d_c0)
        d_c0 = tf.where(layer.is_empty, d_c, _shrunk(d_c0))
    d_h0 = tf.where(layer.is_empty, d_h, _shrunk(d_h0))
    return [_only(layer.is_real, _shrunk(d_x)), d_h0, d_c0, layer.original_gradient(d_params)]


class _Layer:
    """The inputs that the forward and the backward op share."""

    def __init__(self, op: Op, inputs: Sequence[tf.Tensor]) -> None:
        self._has_lengths = op.type.endswith("V3")
        self.count = 5 if self._has_lengths else 4
        self._x, self.h, self.c, self._params = inputs[:4]
        self.is_lstm = op.attr("rnn_mode") == "lstm"
        self.extra_h = 0 if self.is_lstm else 1
        self.time_axis = 1 if self._has_lengths and not op.attr("time_major") else 0
        *sizes, self._features = sizes_of(self._x, 3)
        self._gates, self._units = GATES[op.attr("rnn_mode")], sizes_of(self.h, 3)[2]

        steps, batch = sizes[self.time_axis], sizes[1 - self.time_axis]
        self._full_lengths = tf.fill([batch], steps)
        lengths = tf.cast(inputs[4] if self._has_lengths else self._full_lengths, tf.float32)
        lengths = tf.expand_dims(tf.reshape(lengths, [-1, 1]), self.time_axis)
        times = tf.reshape(tf.cast(tf.range(1, steps + 1), tf.float32), [-1, 1])
        times = tf.expand_dims(times, 1 - self.time_axis)
        self.is_real, self.is_last = times <= lengths, tf.equal(times, lengths)
        self.is_empty = lengths < 1

    def inputs(self) -> list[tf.Tensor]:
        x = _only(self.is_real, self._x)
        if self.is_lstm:
            x = tf.concat([x, tf.cast(tf.logical_not(self.is_real), x.dtype)], 2)
        else:
            x = _grown(x, 1)
        grown = [x, _grown(self.h, self.extra_h), self.grown_c(self.c), self._grown_params()]
        return [*grown, self._full_lengths][: self.count]

    def grown_c(self, c: tf.Tensor, value: float = 0) -> tf.Tensor:
        return _grown(c, value) if self.is_lstm else c

    def original_gradient(self, d_params: tf.Tensor) -> tf.Tensor:
        d_kernel, d_recurrent, _, d_bias = (part[:, :-1] for part in self._split(d_params, 1))
        biases = [d_bias] * 2 if self.is_lstm else [d_kernel[:, :, -1], d_recurrent[:, :, -1]]
        return _joined(_shrunk(d_kernel), _shrunk(d_recurrent), *biases)

    def _grown_params(self) -> tf.Tensor:
        kernel, recurrent, first_bias, second_bias = self._split(self._params, 0)
        dtype = kernel.dtype
        no_bias = tf.broadcast_to(tf.zeros([], dtype), [self._gates * (self._units + 1)])

        def by_gate(*values: float) -> tf.Tensor:
            return tf.constant(values, dtype, [self._gates, 1, 1])

        if not self.is_lstm:
            # Both gates, since builds of TensorFlow differ on which one comes first.
            held = tf.pad(by_gate(_SATURATED, _SATURATED, 0), [[0, 0], [0, 0], [self._features, 0]])
            kernel = tf.concat([tf.concat([kernel, first_bias], 2), held], 1)
            return _joined(kernel, _with_unit(recurrent, second_bias), no_bias, no_bias)
        bias = first_bias + second_bias
        strongest = tf.reduce_sum(tf.abs(recurrent), 2, keepdims=True) + tf.abs(bias)
        closing = (strongest + _SATURATED) * by_gate(-1, 1, 0, -1)
        recurrent = tf.pad(recurrent, [[0, 0], [0, 1], [0, 1]])
        bias = tf.concat([bias, by_gate(0, _SATURATED, 0, 0)], 1)
        return _joined(_with_unit(kernel, closing), recurrent, no_bias, bias)

    def _split(self, params: tf.Tensor, extra: int) -> list[tf.Tensor]:
        """The kernel, the recurrent kernel and the two biases, as [gates, units, columns]."""
        units = self._units + extra
        columns = [self._features + extra, units, 1, 1]
        parts = tf.split(params, [self._gates * units * count for count in columns], num=4)
        return [tf.reshape(part, [self._gates, units, n]) for part, n in zip(parts, columns)]


def _only(condition: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.where(condition, values, tf.zeros([], values.dtype))


def _grown(values: tf.Tensor, fill: float = 0) -> tf.Tensor:
    return tf.pad(values, [[0, 0], [0, 0], [0, 1]], constant_values=fill)


def _shrunk(values: tf.Tensor) -> tf.Tensor:
    return values[:, :, :-1]


def _with_unit(weights: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
    return tf.pad(tf.concat([weights, column], 2), [[0, 0], [0, 1], [0, 0]])


def _joined(*parts: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
