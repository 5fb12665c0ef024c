"""The CudnnRNN ops, which have no CPU kernel: Keras's LSTM and GRU against their plain cells."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tfmetal_compat.parity.spec import Call, Case, normal, vector

FORWARD_OPS = ("CudnnRNNV3", "CudnnRNN", "CudnnRNNV2")
BACKWARD_OPS = ("CudnnRNNBackpropV3", "CudnnRNNBackprop", "CudnnRNNBackpropV2")
_FEATURES, _UNITS = 5, 7
# The batch, the steps, and the lengths if some steps are masked.
_SEQUENCES = {"small": (3, 4, None), "masked": (3, 4, [4, 2, 3]), "large": (3299, 4, None)}


def cases() -> Iterator[Case]:
    for kind, gates in (("LSTM", 4), ("GRU", 3)):
        width = gates * _UNITS
        for label, (batch, steps, lengths) in _SEQUENCES.items():
            arguments = {
                "kind": kind,
                "x": normal(batch, steps, _FEATURES),
                "kernel": normal(_FEATURES, width, scale=0.5),
                "recurrent": normal(_UNITS, width, scale=0.5),
                "bias": normal(*((width,) if kind == "LSTM" else (2, width))),
                "lengths": vector(lengths, "int32") if lengths else None,
            }
            for backward, ops in ((False, FORWARD_OPS), (True, BACKWARD_OPS)):
                call = Call("keras_layer", {**arguments, "backward": backward})
                yield Case(
                    f"{kind}/{label}{'/gradient' * backward}",
                    ops[:1],
                    (call,),
                    function=keras_layer,
                    rounding="typical",
                    slack=8.0,
                    dtypes=("float32", "float16") if label == "small" else ("float32",),
                    reaches=ops,
                    always=label == "small" and not backward,
                )


def keras_layer(
    kind: str,
    x: Any,
    kernel: Any,
    recurrent: Any,
    bias: Any,
    lengths: Any,
    backward: bool,
    on_host: bool,
) -> list[Any]:
    import tensorflow as tf

    layers, units, dtype = tf.keras.layers, recurrent.shape[0], x.dtype.name
    built, key = vars(keras_layer), f"{kind} {dtype} {on_host}"  # A graph is traced twice.
    if key not in built:
        with tf.init_scope(), tf.device("/device:CPU:0" if on_host else "/device:GPU:0"):
            if on_host:
                cell = getattr(layers, f"{kind}Cell")(units, dtype=dtype)
                built[key] = layers.RNN(cell, return_sequences=True, dtype=dtype)
            else:
                built[key] = getattr(layers, kind)(units, return_sequences=True, dtype=dtype)
            built[key].build((None, *x.shape[1:]))
    layer = built[key]
    weights = layer.trainable_weights
    for weight, value in zip(weights, (kernel, recurrent, bias)):
        weight.assign(value)
    mask = None if lengths is None else tf.sequence_mask(lengths, x.shape[1])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, mask=mask, training=True)
        if mask is not None:  # What a masked step gives is not defined.
            y = tf.where(mask[..., None], y, tf.zeros_like(y))
    return tape.gradient(y, [x, *weights]) if backward else [y]
