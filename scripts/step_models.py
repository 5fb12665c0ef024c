"""The models whose training steps the benchmarks count and time. The labels are 10 classes."""

from __future__ import annotations

import keras
import numpy as np
from keras import layers

BATCH = 4
Setup = tuple[keras.Model, np.ndarray, object]  # A model, a batch and an optimizer.


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(BATCH, *shape)).astype("float32")


def _ids(length: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, 100, (BATCH, length)).astype("int32")


def resnet50() -> Setup:
    model = keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3), classes=10)
    return model, _normal(32, 32, 3), "adam"


def cnn() -> Setup:
    x = image = keras.Input((16, 16, 3))
    for filters in (8, 16, 32):
        x = layers.BatchNormalization()(layers.Conv2D(filters, 3, padding="same")(x))
        x = layers.MaxPool2D()(layers.Activation("swish")(x))
    model = keras.Model(image, layers.Dense(10, "softmax")(layers.GlobalAveragePooling2D()(x)))
    return model, _normal(16, 16, 3), keras.optimizers.SGD(0.01, momentum=0.9)


def mlp() -> Setup:
    x = features = keras.Input((20,))
    for _ in range(3):
        x = layers.Dropout(0.2)(layers.Dense(64, "relu")(x))
    model = keras.Model(features, layers.Dense(10, "softmax")(x))
    return model, _normal(20), keras.optimizers.RMSprop(clipnorm=1.0)


def transformer() -> Setup:
    ids = keras.Input((12,), dtype="int32")
    x = layers.Embedding(100, 32)(ids)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 16, dropout=0.1)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, "gelu")(x)))
    model = keras.Model(ids, layers.Dense(10, "softmax")(layers.GlobalAveragePooling1D()(x)))
    return model, _ids(12), keras.optimizers.AdamW(global_clipnorm=1.0)


def mobilenet() -> Setup:
    model = keras.applications.MobileNetV3Small((32, 32, 3), weights=None, classes=10)
    return model, _normal(32, 32, 3), keras.optimizers.Nadam(use_ema=True)


def sequence() -> Setup:
    ids = keras.Input((12,), dtype="int32")
    x = layers.Conv1D(16, 3, dilation_rate=2, activation="mish")(layers.Embedding(100, 16)(ids))
    x = layers.SimpleRNN(8)(layers.Bidirectional(layers.GRU(8, return_sequences=True))(x))
    return keras.Model(ids, layers.Dense(10, "softmax")(x)), _ids(12), keras.optimizers.Lion()


MODELS = {each.__name__: each for each in (resnet50, cnn, mlp, transformer, mobilenet, sequence)}
