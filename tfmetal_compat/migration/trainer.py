"""Makes this Keras trace a model as the Keras that trained it did on a Mac."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

import tensorflow as tf
from packaging.version import Version

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.install import keras_modules
from tfmetal_compat.install.keras_modules import Layer

# Read from the source of each release of Keras 3.
_BIAS_ADD_FROM = (3, 7)  # Before it, Dense adds its bias with AddV2, which is not fused.
_TENSORDOT_FROM = (3, 15)  # From here, as in Keras 2, a Reshape follows a product above rank 2.
_FUSED_WITH_MASK_FROM, _FUSED_WITH_DROPOUT_FROM = (3, 2), (3, 4)
_MASK_ENDS_FROM = (3, 16)  # From here a recurrent layer passes no mask on.


class MaskedCall(NamedTuple):
    features: int
    passes_mask_on: bool


Masked = dict[Layer, MaskedCall]  # The recurrent layers that were given a mask.


def fuses_dense(version: Version, rank: int, units: int) -> bool:
    release = version.release[:2]
    if release < (3,):
        return rank == 2
    return release >= _BIAS_ADD_FROM and units > 1 and (rank == 2 or release < _TENSORDOT_FROM)


@contextlib.contextmanager
def tracing_as(version: Version, keras: ModuleType) -> Iterator[Masked]:
    patches, masked = Patches(), Masked()
    release, is_keras3 = version.release[:2], keras_modules.is_keras3(keras)

    def dense(
        original: Callable[..., tf.Tensor], layer: Layer, x: tf.Tensor, **more: object
    ) -> tf.Tensor:
        if not isinstance(x, tf.Tensor) or layer.bias is None:
            return original(layer, x, **more)
        kernel, bias = (
            tf.cast(weight, layer.compute_dtype) for weight in (layer.kernel, layer.bias)
        )
        product = tf.matmul(tf.cast(x, layer.compute_dtype), kernel)
        is_fused = fuses_dense(version, x.shape.rank, layer.units)
        return layer.activation(tf.nn.bias_add(product, bias) if is_fused else product + bias)

    def recurrent(
        original: Callable[..., object], layer: Layer, *args: object, **named: object
    ) -> object:
        has_mask = any(mask is not None for mask in tf.nest.flatten(named.get("mask")))
        if is_keras3:
            patches.set(layer, "_supports_masking", release < _MASK_ENDS_FROM)
        if has_mask:
            features = tf.nest.flatten(args[0])[0].shape[-1]
            masked[layer] = MaskedCall(features, release < _MASK_ENDS_FROM)
        if not is_keras3 or release < (3,) or isinstance(layer, keras.layers.Bidirectional):
            return original(layer, *args, **named)
        with contextlib.ExitStack() as stack:
            changes = Patches()
            stack.callback(changes.undo)
            if (has_mask and release < _FUSED_WITH_MASK_FROM) or (
                layer.dropout and release < _FUSED_WITH_DROPOUT_FROM
            ):
                changes.set(layer, "use_cudnn", False)
            changes.set(layer.cell, "dropout", 0.0)  # A prediction has none.
            return original(layer, *args, **named)

    try:
        if is_keras3:
            patches.wrap(keras.layers.Dense, "call", dense)
            backend = keras_modules.source_module(keras, "backend.tensorflow.rnn")
            patches.set(backend, "_is_gpu_available", lambda: True)
        for name in ("LSTM", "GRU", "Bidirectional"):
            patches.wrap(getattr(keras.layers, name), "call", recurrent)
        yield masked
    finally:
        patches.undo()
