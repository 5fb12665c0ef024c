"""Integer random numbers with bounds, for which the plugin raises "minval must be 0-D"."""

from __future__ import annotations

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.lowering.cpu import rerun_on_cpu
from tfmetal_compat.runtime.rules import Rule, RuleSet

# `tf.random.Generator` and Keras's `randint` end in these too.
_OPS = ("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")


def rules() -> RuleSet:
    return [Rule(_OPS, rerun_on_cpu, when=lambda op: op.has_kernel("GPU"))]


HOOKS = Hooks(rules=rules)
