"""Loads the host library, and calls its ops."""

from __future__ import annotations

import ctypes
import os
import threading
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.install import environment
from tfmetal_compat.native import build, sources

if TYPE_CHECKING:
    import tensorflow as tf

_lock = threading.Lock()
_module: ModuleType | None = None
_built: Path | None = None


def apple_plugin() -> Path:
    """The loaded plugin that has Apple's Metal stream. TensorFlow must have been imported."""
    if environment.installed_version(*environment.COMMUNITY_PLUGINS) is None:
        for path in environment.plugin_libraries():
            if _has_stream_class(path):
                return path
    raise UnavailableError("the plugin is not Apple's tensorflow-metal")


def use_build(path: Path | None) -> None:
    """Makes `load` take the library that a parent process built, where no cache can share it."""
    global _built
    _built = path


def path() -> Path:
    """The first call on a machine builds it."""
    return _built or build.library_path(apple_plugin())


def load() -> None:
    """Registers the ops with TensorFlow, once."""
    import tensorflow as tf

    global _module
    with _lock:
        if _module is None:
            try:
                _module = tf.load_op_library(str(path()))
            except (OSError, tf.errors.OpError) as error:
                raise UnavailableError(f"the library cannot be loaded: {error}") from error


def call(op: str, /, *inputs: tf.Tensor, **attrs: object) -> tf.Tensor:
    """Runs or traces one of `sources.kernel_ops()`. It has a GPU kernel only, and no gradient."""
    load()
    return getattr(_module, sources.OP_PREFIX + op)(**dict(zip("ab", inputs)), **attrs)


def _has_stream_class(plugin: Path) -> bool:
    try:
        # The search covers the libraries that the plugin links, the Objective-C runtime among them.
        get_class = ctypes.CDLL(str(plugin), mode=os.RTLD_NOLOAD).objc_lookUpClass
    except (OSError, AttributeError):
        return False
    get_class.restype = ctypes.c_void_p
    return bool(get_class(b"MetalStreamWrapper"))
