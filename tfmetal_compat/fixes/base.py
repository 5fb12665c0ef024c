"""What a fix is.

A fix is a record in `FIXES` and a module, imported only when needed, with any of:

    rules() -> Sequence[Rule]            ops to replace, once a METAL device is in use
    patch_tensorflow(patches) -> None    called once a METAL device may be in use
    patch_keras(patches, keras) -> None  the same, for each loaded `keras` or `tf_keras` module
    details() -> dict                    more for `status()`, such as "route" and "route_reason"
    around_tensorflow_import()           a context manager; plugin-guard alone has one

Whatever goes through `patches` is undone by `disable()`.
"""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import NamedTuple


class Fix(NamedTuple):
    name: str
    reason: str
    # It also applies without a METAL device, wherever Keras takes its Apple-silicon branch.
    on_apple_silicon: bool = False
    # Functions on the device run without XLA, and their ops have `lost_xla` set.
    removes_xla: bool = False

    def load(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.name.replace('-', '_')}")
