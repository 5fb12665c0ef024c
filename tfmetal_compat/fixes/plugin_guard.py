"""Lets `import tensorflow` succeed when the Metal plugin cannot be loaded.

TensorFlow loads every library in each `tensorflow-plugins` folder and catches no error. Here at
most one copy of the Metal plugin is loaded, the best one that can be; other plugins are untouched.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from tfmetal_compat._core import notices
from tfmetal_compat.fixes.base import Details, Hooks
from tfmetal_compat.runtime import plugin_loading

if TYPE_CHECKING:
    from tfmetal_compat.install.sites import Inventory, Plugin

_steps_taken: set[str] = set()
_loaded: list[str] = []  # The copy in use, if any.
_left_out: dict[str, str] = {}  # The reason, by path.


def around_tensorflow_import() -> contextlib.AbstractContextManager[None]:
    return plugin_loading.intercepted(_load)


def details() -> Details:
    return {"active": bool(_left_out), "left_out": dict(_left_out)}


def _load(step: str, load: plugin_loading.Load, path: str) -> object:
    if not os.path.basename(path).startswith("libmetal_plugin"):
        return load(path)
    if step in _steps_taken:
        return None  # A second copy, or the same by another path: registering METAL twice aborts.
    _steps_taken.add(step)
    if len(_steps_taken) == 1:
        try:
            _load_best_copy(load, Path(path))
        except Exception as error:  # A fault of the guard's must not cost a working import.
            notices.warn(f"plugin-guard failed ({type(error).__name__}: {error}).")
            if not _loaded and not _left_out:
                load(path)
                _loaded.append(path)
    elif _loaded:
        load(_loaded[0])
    return None


def _load_best_copy(load: plugin_loading.Load, requested: Path) -> None:
    from tfmetal_compat.install.sites import Inventory

    inventory = Inventory()
    copies = [copy for copy in inventory.plugins if copy.path.suffix == requested.suffix]
    if all(os.path.realpath(copy.path) != os.path.realpath(requested) for copy in copies):
        copies.append(inventory.plugin_at(requested))
    for copy in copies:
        reason = "another copy is loaded" if _loaded else _try(load, inventory, copy)
        if reason:
            _left_out[str(copy.path)] = reason
        else:
            _loaded.append(str(copy.path))
    if _left_out:
        notices.warn(_warning(inventory, copies))


def _try(load: plugin_loading.Load, inventory: Inventory, copy: Plugin) -> str | None:
    """Loads this copy, or says why not."""
    from tfmetal_compat.install import binaries

    pair, tensorflow = inventory.pair(copy), inventory.tensorflow
    # The table speaks of the published wheels, not of conda's builds or of a patched file.
    if (
        pair
        and pair.error
        and tensorflow
        and tensorflow.installer != "conda"
        and not copy.is_altered
    ):
        return f"{copy.owner} does not load with TensorFlow {tensorflow.version} ({pair.error})"
    if binaries.is_truncated(copy.path):
        return f"{copy.path} is truncated"
    try:
        load(str(copy.path))
    except Exception as error:
        # macOS's loader goes on to list every folder that it tried.
        complaint = str(error).strip().partition("\n")[0].partition(" tried: ")[0]
        return f"{copy.owner or 'the Metal plugin'} failed to load ({complaint})"
    return None


def _warning(inventory: Inventory, copies: list[Plugin]) -> str:
    from tfmetal_compat.install import remedies

    if not _loaded:
        return (
            f"training now runs on the CPU, because {_left_out[str(copies[0].path)]}. "
            f"To bring the GPU back, run: {remedies.loadable_plugin(inventory, copies[0])}"
        )
    spare = [copy for copy in copies if str(copy.path) in _left_out]
    return (
        f"the Metal plugin is installed more than once, which TensorFlow does not survive. Only "
        f"{_loaded[0]} was loaded. To remove the rest, run: "
        + remedies.remove_copies(inventory, spare)
    )


HOOKS = Hooks(details=details, around_tensorflow_import=around_tensorflow_import)
