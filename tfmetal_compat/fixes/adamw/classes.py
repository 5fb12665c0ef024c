"""Where each Keras release keeps its optimizers."""

from __future__ import annotations

from functools import cache
from types import ModuleType
from typing import Any

import tensorflow as tf

from tfmetal_compat.install import keras_modules

WITH_LEGACY_TWIN = ("Adadelta", "Adagrad", "Adam", "Adamax", "Ftrl", "Nadam", "RMSprop", "SGD")
WITHOUT_LEGACY_TWIN = ("AdamW", "Adafactor", "Lion")


@cache
def current(keras: ModuleType) -> dict[str, Any]:
    """This release's optimizers, the legacy ones aside, by their lower-case names."""
    found = {}
    for name in (*WITH_LEGACY_TWIN, *WITHOUT_LEGACY_TWIN):
        for package in ("optimizers.optimizer_experimental", "optimizers"):  # 2.11, and later.
            try:
                module = keras_modules.source_module(keras, f"{package}.{name.lower()}")
            except ModuleNotFoundError:
                continue
            found[name.lower()] = getattr(module, name)
            break
    return found


def public_modules(keras: ModuleType, path: str) -> list[str]:
    """The names under which Keras 2 may export a module. Each is a module object of its own."""
    roots = ("", ".api._v1.keras", ".api._v2.keras")
    return [*(f"{keras.__name__}{root}.{path}" for root in roots), f"tensorflow.keras.{path}"]


def utilities(keras: ModuleType) -> ModuleType:
    """`keras.utils` with its public names, which Keras 2.11 exports through TensorFlow alone."""
    return keras.utils if hasattr(keras.utils, "get_registered_object") else tf.keras.utils
