"""Checks six models on the simulator: no culprit under rounding noise, and with faults planted,
exactly the layers that hold the faulty ops.

    python scripts/model_zoo.py [NAME ...]
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from tfmetal_compat import simulator
from tfmetal_compat._process import workers

NOISE = ["noise", "random_streams"]
Layers = Callable[[Any], bool]


def application(name: str) -> Callable[[Any], Any]:
    def build(keras: Any) -> Any:
        model = getattr(keras.applications, name)(weights=None, input_shape=(64, 64, 3), classes=10)
        model.compile("adam", "sparse_categorical_crossentropy")
        return model

    return build


def transformer(keras: Any) -> Any:
    layers = keras.layers
    ids = keras.Input((24,), dtype="int32")
    x = layers.Embedding(500, 32)(ids)
    for _ in range(2):
        attended = layers.MultiHeadAttention(4, 8, dropout=0.1)(x, x)
        x = layers.LayerNormalization()(layers.Add()([x, attended]))
        fed = layers.Dense(32)(layers.Dropout(0.1)(layers.Dense(64, activation="relu")(x)))
        x = layers.LayerNormalization()(layers.Add()([x, fed]))
    model = keras.Model(ids, layers.Dense(5)(layers.GlobalAveragePooling1D()(x)))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def lstm(keras: Any) -> Any:
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((20,), dtype="int32"),
            layers.Embedding(100, 16),
            layers.LSTM(16, return_sequences=True, dropout=0.2),
            layers.LSTM(16),
            layers.Dense(16, activation="relu"),
            layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile("rmsprop", "binary_crossentropy")
    return model


def unet3d(keras: Any) -> Any:
    layers, same = keras.layers, {"padding": "same", "data_format": "channels_first"}
    volume = keras.Input((2, 8, 8, 8))
    skip = layers.Conv3D(4, 3, activation="relu", **same)(volume)
    x = layers.MaxPooling3D(2, data_format="channels_first")(skip)
    x = layers.Conv3D(6, 3, activation="relu", **same)(x)
    x = layers.Conv3DTranspose(4, 2, strides=2, **same)(x)
    x = layers.Concatenate(axis=1)([x, skip])
    model = keras.Model(volume, layers.Conv3D(1, 1, activation="sigmoid", **same)(x))
    model.compile("adam", "mse")
    return model


def kind(*names: str) -> Layers:
    return lambda layer: type(layer).__name__ in names


def activation(*names: str) -> Layers:
    return lambda layer: getattr(getattr(layer, "activation", None), "__name__", "") in names


class Entry(NamedTuple):
    build: Callable[[Any], Any]
    # Each planted fault, the last op of the culprits that it makes, and the layers with that op.
    faults: dict[str, tuple[str, Layers]]


def scaled(**layers: Layers) -> dict[str, tuple[str, Layers]]:
    return {f"scale:{op}": (op, chosen) for op, chosen in layers.items()}


ZOO = {
    "ResNet50": Entry(
        application("ResNet50"),
        scaled(MaxPool=kind("MaxPooling2D"), Conv2DBackpropFilter=kind("Conv2D")),
    ),
    "MobileNetV2": Entry(
        application("MobileNetV2"),
        scaled(DepthwiseConv2dNative=kind("DepthwiseConv2D"), Relu6Grad=kind("ReLU")),
    ),
    "EfficientNetB0": Entry(
        application("EfficientNetB0"),
        scaled(Conv2D=kind("Conv2D"), DepthwiseConv2dNativeBackpropInput=kind("DepthwiseConv2D")),
    ),
    "Transformer": Entry(
        transformer, scaled(Softmax=kind("MultiHeadAttention"), ReluGrad=activation("relu"))
    ),
    "LSTM": Entry(
        lstm,
        {
            "fused_relu_dropped": ("Relu", activation("relu")),
            **scaled(CudnnRNNBackpropV3=kind("LSTM")),
        },
    ),
    "UNet3D": Entry(unet3d, scaled(Sigmoid=activation("sigmoid"), ReluGrad=activation("relu"))),
}


def examine(name: str) -> dict[str, Any]:
    """Runs on the simulator."""
    from tfmetal_compat import parity
    from tfmetal_compat.install import keras_modules

    keras, entry = keras_modules.current(), ZOO[name]
    keras.utils.set_random_seed(0)
    model = entry.build(keras)
    simulator.set_faults(NOISE)
    healthy = parity.check_model(model, steps=1)
    simulator.set_faults([*NOISE, *entry.faults])
    faulty = parity.check_model(model, steps=1)
    expected = {
        (layer.name, op)
        for op, has in entry.faults.values()
        for layer in model.layers
        if has(layer)
    }
    named = {(culprit.layer, culprit.ops[-1]) for culprit in faulty.culprits}
    return {
        "layers": len(model.layers),
        "passed": healthy.counts["pass"],
        "false_alarms": [(culprit.layer, culprit.ops) for culprit in healthy.culprits],
        "largest_error": max(result.excess or 0 for result in healthy.results),
        "drift": max((drift.relative for drift in healthy.drift), default=None),
        "expected": len(expected),
        "missed": sorted(expected - named),
        "wrongly_named": sorted(named - expected),
    }


def is_right(found: dict[str, Any]) -> bool:
    mistakes = found["false_alarms"] + found["missed"] + found["wrongly_named"]
    return bool(found["passed"] and found["expected"] and not mistakes)


def environment(faults: list[str]) -> dict[str, str]:
    """For a child on the simulator that can import these scripts."""
    env = simulator.environment(faults)
    path = os.pathsep.join([env["PYTHONPATH"], os.path.dirname(os.path.abspath(__file__))])
    return {**env, "PYTHONPATH": path, "TFMETAL_COMPAT": "off"}


def main(names: list[str]) -> int:
    right = []
    with workers.Worker(environment(NOISE)) as worker:
        for name in names or ZOO:
            start = time.monotonic()
            outcome = worker.call("model_zoo:examine", name, timeout=1800)
            right.append(outcome.ok and is_right(outcome.value))
            print(f"{name}: {'right' if right[-1] else 'WRONG'}, {time.monotonic() - start:.0f} s")
            print(f"  {outcome.value or outcome.output}", flush=True)
    print(f"{sum(right)} of {len(right)} models right (target: all)")
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
