"""Keeps activations out of the plugin's fusions, which lose them.

routes.py has the ways to do that, ladder.py chooses one, and the trials test them on the device.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes.activations import ladder, routes
from tfmetal_compat.fixes.activations.routes import kernel_serves, run_kernel
from tfmetal_compat.fixes.base import Details, Hooks
from tfmetal_compat.runtime.rules import Rule


def rules() -> Sequence[Rule]:
    return routes.RULES


def patch_tensorflow(patches: Patches) -> None:
    from tfmetal_compat.runtime import plugin_pass

    plugin_pass.turn_off(patches)


def details() -> Details:
    choice = ladder.known()
    if choice is None:
        return {"route": None, "route_reason": "not tested yet: no graph has held an activation"}
    return {"route": choice.route, "route_reason": choice.reason}


__all__ = ["kernel_serves", "run_kernel"]
HOOKS = Hooks(rules=rules, patch_tensorflow=patch_tensorflow, details=details)
