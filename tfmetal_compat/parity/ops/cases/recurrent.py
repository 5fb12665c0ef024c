"""The CudnnRNN ops, which have no CPU kernel: Keras's LSTM and GRU against their plain cells."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from tfmetal_compat.parity.spec import Call, Case, normal, vector

if TYPE_CHECKING:
    import tensorflow as tf

FORWARD_OPS = ("CudnnRNNV3", "CudnnRNN", "CudnnRNNV2")
BACKWARD_OPS = ("CudnnRNNBackpropV3", "CudnnRNNBackprop", "CudnnRNNBackpropV2")
_FEATURES, _UNITS = 5, 7


class _Sequences(NamedTuple):
    batch: int = 3
    steps: int = 4
    lengths: list[int] | None = None  # If some steps are masked.
    go_backwards: bool = False
    has_state: bool = False


_SEQUENCES = {
    "small": _Sequences(),
    "masked": _Sequences(lengths=[4, 2, 3]),
    "from a state": _Sequences(has_state=True),
    "backwards": _Sequences(go_backwards=True),
    "long, masked and backwards": _Sequences(3, 100, [100, 1, 37], go_backwards=True),
    "large": _Sequences(batch=3299),
}
_FAULTS = {
    "GRU/small": "rnn_bias_dropped",
    "LSTM/masked": "rnn_mask_ignored",
    "LSTM/from a state/gradient": "lstm_state_gradients_swapped",
}


def cases() -> Iterator[Case]:
    for kind, gates in (("LSTM", 4), ("GRU", 3)):
        width = gates * _UNITS
        for label, given in _SEQUENCES.items():
            arguments = {
                "kind": kind,
                "x": normal(given.batch, given.steps, _FEATURES),
                "kernel": normal(_FEATURES, width, scale=0.5),
                "recurrent": normal(_UNITS, width, scale=0.25),
                "bias": normal(*((width,) if kind == "LSTM" else (2, width))),
                "lengths": vector(given.lengths, "int32") if given.lengths else None,
                "states": normal(gates - 2, given.batch, _UNITS) if given.has_state else None,
                "go_backwards": given.go_backwards,
            }
            for backward, ops in ((False, FORWARD_OPS), (True, BACKWARD_OPS)):
                name = f"{kind}/{label}{'/gradient' if backward else ''}"
                yield Case(
                    name,
                    ops[:1],
                    (Call("keras_layer", {**arguments, "backward": backward}),),
                    function=keras_layer,
                    rounding="typical",
                    slack=8.0,
                    dtypes=("float32", "float16") if label == "small" else ("float32",),
                    reaches=ops,
                    always=label == "small" and not backward,
                    fault=_FAULTS.get(name, ""),
                    quick=("eager",) if name in _FAULTS or f"{name}/gradient" in _FAULTS else (),
                )


def keras_layer(
    kind: str,
    x: tf.Tensor,
    kernel: tf.Tensor,
    recurrent: tf.Tensor,
    bias: tf.Tensor,
    lengths: tf.Tensor | None,
    states: tf.Tensor | None,
    go_backwards: bool,
    backward: bool,
    on_host: bool,
) -> list[tf.Tensor]:
    import tensorflow as tf

    layers, units, dtype = tf.keras.layers, recurrent.shape[0], x.dtype.name
    options = {"return_sequences": True, "return_state": True, "go_backwards": go_backwards}
    built, key = vars(keras_layer), f"{kind} {dtype} {on_host} {options}"  # It is traced twice.
    if key not in built:

        class Fused(getattr(layers, kind)):  # type: ignore[misc]
            def inner_loop(self, *given: object, **named: object) -> tuple[object, ...]:
                # Before 3.12, Keras 3 gives a GRU's state bare, which is no fault of the device.
                *outputs, state = super().inner_loop(*given, **named)
                return (*outputs, tf.nest.flatten(state))

        with tf.init_scope(), tf.device("/device:CPU:0" if on_host else "/device:GPU:0"):
            if on_host:
                cell = getattr(layers, f"{kind}Cell")(units, dtype=dtype)
                built[key] = layers.RNN(cell, dtype=dtype, **options)
            else:
                built[key] = Fused(units, dtype=dtype, **options)
            built[key].build((None, None, x.shape[2]))
    layer = built[key]
    weights = layer.trainable_weights
    for weight, value in zip(weights, (kernel, recurrent, bias)):
        weight.assign(value)
    mask = None if lengths is None else tf.sequence_mask(lengths, x.shape[1])
    start = [] if states is None else [states[index] for index in range(states.shape[0])]
    with tf.GradientTape() as tape:
        tape.watch([x, *start])
        y, *last = layer(x, mask=mask, initial_state=start or None, training=True)
        if mask is not None:  # What a masked step gives is not defined.
            is_real = mask[:, ::-1] if go_backwards else mask
            y = tf.where(is_real[..., None], y, tf.zeros_like(y))
    return tape.gradient([y, *last], [x, *start, *weights]) if backward else [y, *last]
