"""Hides the GPU from an unedited program, as CUDA_VISIBLE_DEVICES=-1 does on other machines."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tfmetal_compat._core import import_hooks, notices, settings
from tfmetal_compat.install import plugins
from tfmetal_compat.runtime import plugin_loading


def hide() -> None:
    if import_hooks.loaded("tensorflow"):
        _hide_what_is_loaded()
    else:
        import_hooks.around_import("tensorflow", _without_the_plugin)


@contextlib.contextmanager
def _without_the_plugin() -> Iterator[None]:
    """A GPU that is not even listed cannot be made visible again by the program."""

    def load_others(step: str, load: plugin_loading.Load, path: str) -> object:
        return None if plugins.is_metal(path) else load(path)

    with plugin_loading.intercepted(load_others):
        yield
    _hide_what_is_loaded()


def _hide_what_is_loaded() -> None:
    import tensorflow as tf

    try:
        tf.config.set_visible_devices([], "GPU")
    except RuntimeError:
        notices.warn(
            f"{settings.DEVICE}=cpu comes too late to hide the GPU. "
            "Put `import tfmetal_compat` before the first tensor is made."
        )
