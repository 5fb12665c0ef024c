"""What a CudnnRNN op computes, step by step from plain ops."""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.lowering.recurrent import GATES
from tfmetal_compat.lowering.sizes import sizes_of
from tfmetal_compat.runtime.rules import Attributes


def scan(
    attrs: Attributes,
    x: tf.Tensor,
    h: tf.Tensor,
    c: tf.Tensor,
    params: tf.Tensor,
    lengths: tf.Tensor | None = None,
    reset_first: bool | None = None,
) -> list[tf.Tensor]:
    """One LSTM or GRU layer in one direction, with the parameters packed as Keras packs them.

    Keras puts a GRU's reset gate first for cuDNN alone, which `reset_first` goes by unless given.
    """
    if reset_first is None:
        reset_first = tf.test.is_built_with_cuda()
    lstm, time_major = attrs["rnn_mode"] == "lstm", attrs.get("time_major", True)
    state_axis, order = (0, [0, 1, 2]) if time_major else (1, [1, 0, 2])
    x, h = tf.transpose(x, order), tf.squeeze(h, state_axis)
    c = tf.squeeze(c, state_axis) if lstm else h
    (steps, batch, features), units = sizes_of(x, 3), sizes_of(h, 2)[1]
    gates = GATES[attrs["rnn_mode"]]
    sizes = [gates * units * width for width in (features, units, 1, 1)]
    kernel, recurrent, bias, recurrent_bias = tf.split(params, sizes, num=4)
    kernel, recurrent = tf.reshape(kernel, [-1, features]), tf.reshape(recurrent, [-1, units])
    lengths = tf.fill([batch], steps) if lengths is None else lengths
    is_real = tf.range(steps)[:, None, None] < lengths[:, None]

    def step(state: list[tf.Tensor], given: list[tf.Tensor]) -> list[tf.Tensor]:
        (h, c), (x, is_real) = state, given
        from_x = tf.split(tf.matmul(x, kernel, transpose_b=True) + bias, gates, 1)
        from_h = tf.split(tf.matmul(h, recurrent, transpose_b=True) + recurrent_bias, gates, 1)
        first, second = (tf.sigmoid(from_x[gate] + from_h[gate]) for gate in (0, 1))
        if lstm:
            next_c = second * c + first * tf.tanh(from_x[2] + from_h[2])
            next_h = tf.sigmoid(from_x[3] + from_h[3]) * tf.tanh(next_c)
        else:
            update, reset = (second, first) if reset_first else (first, second)
            next_c = next_h = update * h + (1 - update) * tf.tanh(from_x[2] + reset * from_h[2])
        pairs = ((next_h, h), (next_c, c))
        return [tf.ensure_shape(tf.where(is_real, new, old), old.shape) for new, old in pairs]

    states = tf.scan(step, [x, is_real], [h, c])
    y = tf.where(is_real, states[0], tf.zeros([], x.dtype))
    return [tf.transpose(y, order), *(tf.expand_dims(each[-1], state_axis) for each in states)]
