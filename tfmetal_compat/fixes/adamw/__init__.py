"""Makes AdamW usable wherever Keras falls back to its legacy optimizers, and Adam fast."""

from __future__ import annotations

from types import ModuleType

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes.adamw import classes, fallback, fused, legacy
from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.install import keras_modules


def patch_keras(patches: Patches, keras: ModuleType) -> None:
    fused.install(patches, keras)
    if not keras_modules.is_keras3(keras):
        fallback.install(patches, keras)
        legacy.install(patches, keras)


def __getattr__(name: str) -> object:
    if name == "AdamW":  # Keras's own class, so that saved models load without this package.
        return classes.current(keras_modules.current())["adamw"]
    if name == "LegacyAdamW":
        return legacy.adamw_class(keras_modules.current())
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


HOOKS = Hooks(patch_keras=patch_keras)
