"""Seeded random ops, which plugin 1.2.0 restarts at every call, and generators.

The CPU's kernel keeps its state, so it draws a key for each call. The GPU draws the numbers.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfmetal_compat.fixes import plugin_ops, variable_ops
from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.graph import devices, functions, op_defs
from tfmetal_compat.runtime.arguments import attribute
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_STATELESS = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}
_PHILOX = 1


class _EagerCalls:
    """An eager op's first call after `set_seed` is right, and nearly all are first calls."""

    def __init__(self) -> None:
        self._seeding: object = None
        self._seen: set[object] = set()

    def is_first(self, op: Op) -> bool:
        if self._seeding is not functions.seeding():
            self._seeding, self._seen = functions.seeding(), set()
        key = op.type, *op.attrs().values()
        is_first = key not in self._seen
        self._seen.add(key)
        return is_first


_eager_calls = _EagerCalls()


def rules() -> RuleSet:
    return [
        Rule(_STATELESS, _draw, when=_is_seeded, eager_filter=_has_seed),
        # The plugin's first gives stale memory, and its second raises.
        Rule(["RngReadAndSkip", "RngSkip"], variable_ops.through_cpu, lambda op: op.has_kernel()),
    ]


def _has_seed(arguments: Sequence[object]) -> bool:
    return bool(attribute(arguments, "seed") or attribute(arguments, "seed2"))


def _is_seeded(op: Op) -> bool:
    if not (op.attr("seed") or op.attr("seed2")) or not op.has_kernel("GPU"):
        return False
    return op.eager or not plugin_ops.is_right(op.type)


def _draw(op: Op, shape: tf.Tensor) -> tf.Tensor:
    if op.eager and (_eager_calls.is_first(op) or plugin_ops.is_right(op.type)):
        return op.rerun(shape)[0]
    with tf.device(devices.CPU):
        seeds = {name: op.attr(name) for name in ("seed", "seed2")}
        bounds = tf.constant(0, tf.int64), tf.constant(tf.int64.max, tf.int64)
        key = op_defs.call("RandomUniformInt", seeds, tf.constant([1]), *bounds)
        key, counter = tf.bitcast(key, tf.uint64), tf.constant([0, 0], tf.uint64)
    attrs = {"dtype": op.attr("dtype")}
    return op_defs.call(_STATELESS[op.type], attrs, shape, key, counter, tf.constant(_PHILOX))


HOOKS = Hooks(rules=rules)
