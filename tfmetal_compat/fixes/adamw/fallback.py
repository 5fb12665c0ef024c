"""Bypasses Keras 2's fallback to its legacy optimizers wherever that fails or loses something.

Elsewhere the fallback stays: users' checkpoints hold the legacy classes' variables, and only
those classes accept more variables after their first step.
"""

from __future__ import annotations

import inspect
import sys
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes.adamw import classes, legacy
from tfmetal_compat.install import keras_modules

if TYPE_CHECKING:
    from tfmetal_compat.install.keras_modules import Model, Optimizer


class _Thread(threading.local):
    loading_model = False


class _Fallback:
    def __init__(self, keras: ModuleType) -> None:
        self._keras = keras
        self._classes = classes.current(keras)
        self._base = self._classes["adam"].__base__
        self._thread = _Thread()
        # Made from a file that may hold their state, which a legacy twin could not take.
        self._restored: weakref.WeakSet[Optimizer] = weakref.WeakSet()

    def get(
        self, original: Callable[..., Optimizer], identifier: object, **options: object
    ) -> Optimizer:
        falls_back = isinstance(identifier, self._base) and tf.__internal__.tf2.enabled()
        if falls_back and not options and self._would_lose_something(identifier):
            return identifier
        return original(identifier, **options)

    def deserialize(
        self, original: Callable[..., Optimizer], config: Any, *arguments: object, **options: object
    ) -> Optimizer:
        custom_objects = arguments[0] if arguments else options.get("custom_objects")
        chosen = self._class_for(config, custom_objects, options.get("use_legacy_optimizer"))
        if chosen is None:
            optimizer = original(config, *arguments, **options)
        else:
            with classes.utilities(self._keras).custom_object_scope(custom_objects or {}):
                optimizer = chosen.from_config(dict(config["config"]))
        if isinstance(optimizer, self._base):
            self._restored.add(optimizer)
        return optimizer

    def compile_from_config(
        self, original: Callable[..., Optimizer], model: Model, config: Any
    ) -> None:
        self._thread.loading_model = True
        try:
            original(model, config)
        except AttributeError as error:
            # Keras 2.12 and 2.13 end by building the optimizer. A legacy one builds itself later.
            optimizer = getattr(model, "optimizer", None)
            if optimizer is None or hasattr(optimizer, "build") or "'build'" not in str(error):
                raise
        finally:
            self._thread.loading_model = False

    def _would_lose_something(self, optimizer: Optimizer) -> bool:
        restored = self._thread.loading_model or optimizer in self._restored
        self._restored.discard(optimizer)
        inner = getattr(optimizer, "inner_optimizer", optimizer)
        twinned = [self._classes[name.lower()] for name in classes.WITH_LEGACY_TWIN]
        if restored or type(inner) not in twinned or inner.use_ema:
            return True
        decay = inner.weight_decay
        return not (decay is None or (isinstance(decay, (int, float)) and decay == 0))

    def _class_for(self, config: Any, custom_objects: Any, wants_legacy: object) -> Any:
        """The class, where Keras knows none by this name or would pick the wrong one."""
        name, settings = config["class_name"], config["config"]
        if name.lower() not in self._classes:
            return None
        if classes.utilities(self._keras).get_registered_object(name, custom_objects) is not None:
            return None  # The user's own class of that name.
        if name.lower() == "adamw" and wants_legacy and not settings:
            return legacy.adamw_class(self._keras)
        lacks_twin = name.lower() in map(str.lower, classes.WITHOUT_LEGACY_TWIN)
        is_new = settings.get("is_legacy_optimizer") is False or (lacks_twin and not wants_legacy)
        return self._classes[name.lower()] if is_new and tf.executing_eagerly() else None


def install(patches: Patches, keras: ModuleType) -> None:
    fallback = _Fallback(keras)
    source = keras_modules.source_module(keras, "optimizers")
    for name in ("get", "deserialize"):
        original = inspect.unwrap(getattr(source, name))
        patches.wrap(source, name, getattr(fallback, name))
        for module in map(sys.modules.get, classes.public_modules(keras, "optimizers")):
            if hasattr(module, name) and inspect.unwrap(getattr(module, name)) is original:
                patches.set(module, name, getattr(source, name))
    if hasattr(keras.Model, "compile_from_config"):
        patches.wrap(keras.Model, "compile_from_config", fallback.compile_from_config)
