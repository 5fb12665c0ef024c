"""The demo's four training jobs: plain Keras code that knows nothing of the fixes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfmetal_compat.demo.results import Attempt

if TYPE_CHECKING:
    from tfmetal_compat.install.keras_modules import Optimizer

keras = tf.keras
_DECORATION = re.compile(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*?\]|\(\d\) [A-Z_]+:|: 0x\w+|\x1b\[\d+m")


def attempt(job: str) -> Attempt:
    keras.utils.set_random_seed(0)
    try:
        return _JOBS[job]()
    except Exception as error:
        return Attempt("fails", _cause(error))


def _cause(error: Exception) -> str:
    """The sentence that says what went wrong, from an error that may run to a hundred lines."""
    text = _DECORATION.sub("", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    telling = [line for line in lines if re.search(r"supports|[Cc]ould not|Error:", line)]
    return (telling or lines or [type(error).__name__])[-1].split(". ")[0][:120]


def _judged(right: bool, detail: str, curve: Sequence[float] = ()) -> Attempt:
    return Attempt("right" if right else "wrong", detail, list(curve))


def _plain_adam(rate: float) -> Optimizer:
    """Keras 2.11's new Adam asks for XLA, and would hide the failure that a job is about."""
    is_keras2 = not hasattr(keras, "ops")
    return (keras.optimizers.legacy if is_keras2 else keras.optimizers).Adam(rate)


def sine_fit() -> Attempt:
    x = np.linspace(-np.pi, np.pi, 128, dtype="float32")[:, None]
    hidden = [keras.layers.Dense(32, activation="relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((1,)), *hidden, keras.layers.Dense(1)])
    model.compile(_plain_adam(0.01), "mse")
    model.fit(x, np.sin(x), batch_size=32, epochs=60, verbose=0)
    fitted = model.predict(x, verbose=0)
    error = float(np.mean((fitted - np.sin(x)) ** 2))
    return _judged(error < 0.02, f"mean squared error {error:.4f}", fitted[:, 0].tolist())


def adamw() -> Attempt:
    optimizer = getattr(keras.optimizers, "AdamW", None) or keras.optimizers.experimental.AdamW
    layer = keras.layers.Dense(2, use_bias=False, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((3,)), layer])
    model.compile(optimizer(learning_rate=0.1, weight_decay=0.5), "mse")
    # Zero inputs give zero gradients, so four steps leave the decay alone.
    model.fit(np.zeros((4, 3), "float32"), np.zeros((4, 2), "float32"), batch_size=1, verbose=0)
    weight = float(model.get_weights()[0][0, 0])
    return _judged(abs(weight - 0.95**4) < 1e-5, f"weights decay to {weight:.4f}")


def unet3d() -> Attempt:
    layers, shared = keras.layers, {"padding": "same", "data_format": "channels_first"}
    volume = keras.Input((2, 8, 8, 8))
    skip = layers.Conv3D(4, 3, activation="relu", **shared)(volume)
    x = layers.MaxPooling3D(2, data_format="channels_first")(skip)
    x = layers.Conv3DTranspose(4, 2, strides=2, **shared)(layers.Conv3D(6, 3, **shared)(x))
    mask = layers.Conv3D(1, 1, activation="sigmoid", **shared)(layers.Concatenate(1)([x, skip]))
    model = keras.Model(volume, mask)
    model.compile(_plain_adam(0.02), "binary_crossentropy")
    scans = np.random.default_rng(0).normal(size=(4, 2, 8, 8, 8)).astype("float32")
    loss = model.fit(scans, (scans[:, :1] > 0) * 1.0, epochs=25, verbose=0).history["loss"]
    return _judged(loss[-1] < 0.8 * loss[0], f"loss falls from {loss[0]:.2f} to {loss[-1]:.2f}")


def xla_step() -> Attempt:
    weight, target = tf.Variable([0.0, 0.0]), tf.constant([8.0, -16.0])

    @tf.function(jit_compile=True, autograph=False)
    def step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((weight - target) ** 2)
        weight.assign_sub(0.25 * tape.gradient(loss, weight))
        return loss

    losses = [float(step()) for _ in range(3)]
    right = np.allclose(weight.numpy(), [7, -14])
    return _judged(right, f"loss falls from {losses[0]:.0f} to {losses[-1]:.0f}")


_JOBS = {job.__name__: job for job in (sine_fit, adamw, unet3d, xla_step)}
