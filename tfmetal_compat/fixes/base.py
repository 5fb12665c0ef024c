"""What a fix is: a row of `FIXES`, and a module that is imported only when it is needed."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from tfmetal_compat._core.patches import Patches

if TYPE_CHECKING:
    from tfmetal_compat.runtime.rules import GraphPass, RuleSet

Details = dict[str, object]


def _nothing(*arguments: object) -> None:
    pass


class Hooks(NamedTuple):
    """A fix's module declares these as `HOOKS`. `disable()` undoes what went through `Patches`."""

    # The ops to replace. Called once a METAL device is in use, and again at each `enable()`.
    rules: Callable[[], RuleSet] | None = None
    graph_pass: GraphPass | None = None
    # Called once a METAL device may turn up; the second for each `keras` or `tf_keras`.
    patch_tensorflow: Callable[[Patches], None] = _nothing
    patch_keras: Callable[[Patches, ModuleType], None] = _nothing
    # More for `status()`, such as "route" and "route_reason".
    details: Callable[[], Details] = dict
    # For a fix with `guards_import`.
    around_tensorflow_import: Callable[[], contextlib.AbstractContextManager[None]] = (
        contextlib.nullcontext
    )


class Fix(NamedTuple):
    name: str
    reason: str
    # It also applies without a METAL device, wherever Keras takes its Apple-silicon branch.
    on_apple_silicon: bool = False
    # Functions on the device run without XLA, and their ops have `lost_xla` set.
    removes_xla: bool = False
    # Functions run without the plugin's graph pass.
    turns_pass_off: bool = False
    # It works during `import tensorflow`, so it applies with or without a device.
    guards_import: bool = False
    # TensorFlow cannot run without it, so even a raw device gets it.
    always_needed: bool = False
    # Its patches depend on a stored record, so each `enable()` makes them anew.
    follows_record: bool = False
    # What the plugin did wrong to models that were trained without this fix.
    old_weights: str = ""

    def hooks(self) -> Hooks:
        return importlib.import_module(f"{__package__}.{self.name.replace('-', '_')}").HOOKS
