"""The loss of each output, and targets that it accepts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetal_compat.install import keras_modules

if TYPE_CHECKING:
    from tfmetal_compat.install.keras_modules import Model


class Output(NamedTuple):
    name: str
    spec: tf.TensorSpec  # A tf.TensorSpec for one batch.
    loss: Any  # What the model was compiled with: a function of (target, output), or None.
    weight: float

    @property
    def loss_name(self) -> str:
        name = getattr(self.loss, "__name__", type(self.loss).__name__)
        return name.lower().replace("_", "")

    @property
    def takes_ids(self) -> bool:
        return "sparse" in self.loss_name

    @property
    def takes_sequences(self) -> bool:
        """CTC's labels are ids, and fewer than the steps."""
        return "ctc" in self.loss_name


def describe_outputs(model: Model | None, structure: Any) -> list[Output]:
    """Pairs the outputs with the losses, without building the model's own loss and metrics."""
    specs = tf.nest.flatten(structure)
    names = list(getattr(model, "output_names", None) or ())
    if isinstance(structure, Mapping) and len(structure) == len(specs):
        names = sorted(structure)
    elif len(names) != len(specs):
        names = ["output"] if len(specs) == 1 else [f"output_{i}" for i in range(len(specs))]
    compiled = getattr(model, "_compile_loss", None) or getattr(model, "compiled_loss", None)
    losses = _for_each(getattr(model, "loss", None), names)
    weights = _for_each(getattr(compiled, "_user_loss_weights", None), names)
    keras = keras_modules.owner(model)
    return [
        Output(
            name, spec, keras and loss and keras.losses.get(loss), 1 if weight is None else weight
        )
        for name, spec, loss, weight in zip(names, specs, losses, weights)
    ]


def _for_each(given: Any, names: list[str]) -> list[Any]:
    if isinstance(given, Mapping):
        return [given.get(name) for name in names]
    values = tf.nest.flatten(given)
    return values if len(values) == len(names) else values[:1] * len(names) or [None] * len(names)


def total(
    outputs: Sequence[Output], targets: Sequence[tf.Tensor], predictions: Sequence[tf.Tensor]
) -> tf.Tensor:
    """The compiled loss. Without one, the squared error of every floating-point output."""
    compiled = any(output.loss for output in outputs)
    terms = []
    for output, target, prediction in zip(outputs, targets, predictions):
        if output.loss or (not compiled and prediction.dtype.is_floating):
            if prediction.dtype.size < 4:
                prediction = tf.cast(prediction, tf.float32)
            value = (output.loss or _squared_error)(target, prediction)
            terms.append(output.weight * tf.cast(tf.reduce_mean(value), tf.float32))
    return sum(terms[1:], terms[0]) if terms else tf.zeros([])


def _squared_error(target: tf.Tensor, prediction: tf.Tensor) -> tf.Tensor:
    return tf.square(prediction - tf.cast(target, prediction.dtype))


def one_hot(ids: np.ndarray, classes: int) -> np.ndarray:
    return (ids[..., None] == np.arange(classes)).astype("float32")


def make_target(output: Output, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    name = output.loss_name
    if output.takes_sequences:
        return rng.integers(1, shape[-1], size=(shape[0], max(shape[1] // 3, 1))).astype("int32")
    if output.takes_ids:
        return rng.integers(shape[-1], size=shape[:-1]).astype("float32")
    if shape and ("categorical" in name or "divergence" in name):
        return one_hot(rng.integers(shape[-1], size=shape[:-1]), shape[-1])
    if any(word in name for word in ("binary", "hinge", "dice", "tversky")):
        return rng.integers(2, size=shape).astype("float32")
    if output.loss:
        return rng.uniform(0.1, 1, size=shape).astype("float32")
    return rng.normal(size=shape).astype("float32")
