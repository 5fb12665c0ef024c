"""Turns off the plugin's graph pass, whose fused kernels lose activations.

That alone is the cure. The rules then win back the fusions that the device test finds right.
"""

from __future__ import annotations

from tfmetal_compat.fixes.activations import route, rules
from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.runtime import plugin_pass

HOOKS = Hooks(
    rules=lambda: rules.RULES, patch_tensorflow=plugin_pass.turn_off, details=route.details
)
