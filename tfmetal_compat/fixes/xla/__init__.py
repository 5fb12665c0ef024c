"""Runs without XLA what asked for it on the device, and keeps right what relied on it."""

from __future__ import annotations

from collections.abc import Sequence

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.fixes.xla import grouped_conv, random_ops, reductions, xla_ops
from tfmetal_compat.runtime import xla
from tfmetal_compat.runtime.rules import Rule


def rules() -> Sequence[Rule]:
    return [*grouped_conv.RULES, *random_ops.RULES, *reductions.RULES, *xla_ops.RULES]


HOOKS = Hooks(rules=rules, patch_tensorflow=xla.stop_auto_clustering)
