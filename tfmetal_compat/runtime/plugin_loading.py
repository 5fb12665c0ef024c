"""Steps in where `import tensorflow` loads each plugin library."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tfmetal_compat._core import import_hooks
from tfmetal_compat._core.patches import Patches

_LOADER_MODULE = "tensorflow.python.framework.load_library"
# TensorFlow calls the first for a library's kernels, then the second for its device.
_STEPS = ("TF_LoadLibrary", "TF_LoadPluggableDeviceLibrary")

Load = Callable[[str], Any]


@contextlib.contextmanager
def intercepted(handler: Callable[[str, Load, str], object]) -> Iterator[None]:
    """Meanwhile, `handler(step, load, path)` is called in place of each `load(path)`."""
    patches = Patches()

    def patch() -> None:
        bindings = getattr(sys.modules.get(_LOADER_MODULE), "py_tf", None)
        for step in _STEPS:
            if hasattr(bindings, step):
                patches.wrap(bindings, step, functools.partial(handler, step))

    patch()  # An earlier attempt at the import may have left the module behind.
    stop = import_hooks.after_import(_LOADER_MODULE, patch)
    try:
        yield
    finally:
        stop()
        patches.undo()
