"""Has Keras use the plugin's own fused kernels, where it would spell their work out."""

from __future__ import annotations

from types import ModuleType

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.fixes.fused_ops import batch_norm, optimizers
from tfmetal_compat.install import keras_modules


def patch_keras(patches: Patches, keras: ModuleType) -> None:
    optimizers.install(patches, keras)
    if keras_modules.is_keras3(keras):
        batch_norm.install(patches, keras)


HOOKS = Hooks(patch_keras=patch_keras)
