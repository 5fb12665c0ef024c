"""Builds the faults into a Keras model's layers."""

from __future__ import annotations

from types import ModuleType

import numpy as np
import tensorflow as tf

from tfmetal_compat.install import keras_modules
from tfmetal_compat.install.keras_modules import Layer

_LOST = ("relu", "relu6")


def clamps_anyway(layer: Layer) -> bool:
    """Such a ReLU layer clips its result at 0 with a second op, which the GPU keeps."""
    return type(layer).__name__ == "ReLU" and layer.max_value not in (None, 6)


def remove_activation(layer: Layer, keras: ModuleType) -> bool:
    """Says whether the layer is of a kind that can go without."""
    if getattr(getattr(layer, "activation", None), "__name__", "") in _LOST:
        layer.activation = keras.activations.linear
    elif isinstance(layer, keras.layers.ReLU):
        slope = 1.0 if keras_modules.is_keras3(keras) else np.float32(1)
        layer.negative_slope, layer.max_value = slope, None
    elif getattr(layer, "symbol", "").rpartition(".")[2] in _LOST:  # A TensorFlow op in Keras 2.
        layer.function, layer.symbol = tf.identity, "identity"
    elif keras_modules.is_keras3(keras) and type(layer).__name__.lower() in _LOST:
        layer.__class__ = keras_modules.source_module(keras, "ops.numpy").Copy
    else:
        return False
    return True


def has_biased_gru(layer: Layer, keras: ModuleType) -> bool:
    return isinstance(layer, keras.layers.GRU) and bool(np.any(layer.get_weights()[2:]))


def shift_gru_bias(layer: Layer) -> None:
    kernel, recurrent_kernel, (_, recurrent_bias) = layer.get_weights()
    layer.set_weights([kernel, recurrent_kernel, np.stack([recurrent_bias, 0 * recurrent_bias])])
