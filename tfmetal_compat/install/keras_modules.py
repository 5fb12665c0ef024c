"""Finding the right Keras: a process may hold Keras 2, Keras 3 and tf_keras."""

from __future__ import annotations

import importlib.util
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from tfmetal_compat._core import import_hooks

if TYPE_CHECKING:
    from keras import Layer as Layer
    from keras import Model as Model
    from keras import Optimizer as Optimizer
else:  # Those of Keras 2 and Keras 3 share no base class.
    Layer = Model = Optimizer = object

NAMES = ("keras", "tf_keras")
LEGACY = "TF_USE_LEGACY_KERAS"
LEGACY_SPELLINGS = ("true", "True", "1")  # TensorFlow ignores any other spelling.


def current() -> ModuleType:
    """The Keras that the user's script works with. Imports it if need be.

    That is tf_keras if TF_USE_LEGACY_KERAS asks for it or the script has imported it.
    """
    # Before TensorFlow 2.15 nothing reads the variable, so a script works without tf_keras.
    legacy = os.environ.get(LEGACY) in LEGACY_SPELLINGS and importlib.util.find_spec("tf_keras")
    return importlib.import_module("tf_keras" if legacy or "tf_keras" in sys.modules else "keras")


def owner(instance: object) -> ModuleType | None:
    """The Keras that a model, layer or optimizer belongs to."""
    packages = (base.__module__.partition(".")[0] for base in type(instance).__mro__)
    return next((sys.modules[name] for name in packages if name in NAMES), None)


def is_built_in(layer: object) -> bool:
    """Whether it is one of Keras's own layers, and no model."""
    return type(layer).__module__.partition(".")[0] in NAMES and not hasattr(layer, "predict")


def lookup_tables(model: Model) -> list[object]:
    """Those of its StringLookup and IntegerLookup layers."""
    layers = model._flatten_layers()
    return [layer.lookup_table for layer in layers if hasattr(layer, "lookup_table")]


def loaded() -> list[ModuleType]:
    """Each fully imported Keras that runs on TensorFlow."""
    modules = filter(None, map(import_hooks.loaded, NAMES))
    return [keras for keras in modules if keras.backend.backend() == "tensorflow"]


def is_keras3(keras: ModuleType) -> bool:
    return keras.__name__ == "keras" and hasattr(keras, "ops")


def source_module(keras: ModuleType, path: str) -> ModuleType:
    """One of Keras's private modules, which moved under `src` in 2.13."""
    root = f"{keras.__name__}.src"
    return importlib.import_module(f"{root if root in sys.modules else keras.__name__}.{path}")


def on_apple_silicon(keras: ModuleType) -> bool:
    """Whether this Keras takes its Apple-silicon branches. Only 2.12 to tf_keras have them."""
    is_arm_mac = getattr(source_module(keras, "optimizers"), "is_arm_mac", None)
    return bool(is_arm_mac and is_arm_mac())
