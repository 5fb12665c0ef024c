"""3-D convolution and pooling, for which the plugin has no kernels."""

from __future__ import annotations

from tfmetal_compat.fixes.conv3d import cpu_route
from tfmetal_compat.runtime.rules import Rule, RuleSet


def rules() -> RuleSet:
    return [Rule(cpu_route.OPS, cpu_route.lower, when=cpu_route.is_refused, on_cpu=True)]
