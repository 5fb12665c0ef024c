"""Keeps activations out of the plugin's fusions, which lose them.

routes.py has the ways to do that, ladder.py chooses one, and the trials test them on the device.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes.activations import ladder, routes
from tfmetal_compat.fixes.activations.routes import kernel_serves, run_kernel
from tfmetal_compat.runtime.rules import Rule

__all__ = ["details", "kernel_serves", "patch_tensorflow", "rules", "run_kernel"]


def rules() -> Sequence[Rule]:
    return routes.RULES


def patch_tensorflow(patches: Patches) -> None:
    from tfmetal_compat.runtime import plugin_pass

    patches.on_undo(lambda: plugin_pass.set_off(False))


def details() -> dict[str, Any]:
    choice = ladder.known()
    if choice is None:
        return {"route": None, "route_reason": "not tested yet: no graph has held an activation"}
    return {"route": choice.route, "route_reason": choice.reason}
