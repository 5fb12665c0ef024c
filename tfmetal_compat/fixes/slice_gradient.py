"""The gradient of `x[i]`, which the plugin has copied into every row of a rank-5 tensor.

The first such gradient starts a test of the device. The ranks that fail it go to the CPU.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes import device_tests
from tfmetal_compat.fixes.base import Details, Hooks
from tfmetal_compat.lowering.cpu import rerun_on_cpu
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_NAME = "slice-gradient"
_RANKS = range(1, 7)  # The last one speaks for all higher ranks.
_SHAPE = (3, 4, 2, 3, 2, 3)
_SLICES = (0, 1, -1, np.s_[1:], np.s_[::-2], np.s_[:, 1], np.s_[..., 1], np.s_[1, ..., None])
_TIME_LIMIT = 90


def rules() -> RuleSet:
    return [Rule(["StridedSliceGrad"], rerun_on_cpu, when=_is_wrong, eager_filter=_may_be_wrong)]


def details() -> Details:
    verdict = device_tests.known(_NAME, _is_valid)
    if verdict is None:
        return {"route": "untested", "route_reason": "the first such gradient starts the test"}
    return {"route": "cpu" if verdict["ranks"] else "gpu", "route_reason": verdict["reason"]}


def _may_be_wrong(arguments: Sequence[Any]) -> bool:
    verdict = device_tests.known(_NAME, _is_valid)
    return verdict is None or min(len(arguments[0]), _RANKS[-1]) in verdict["ranks"]


def _is_wrong(op: Op) -> bool:
    if not op.has_kernel("GPU"):
        return False
    notice = "testing the gradient of slices on the GPU, once"
    verdict = device_tests.verdict(_NAME, _decide, notice, _is_valid)
    if verdict is None or not verdict["ranks"]:
        return False
    rank = _rank(op)
    return rank is None or min(rank, _RANKS[-1]) in verdict["ranks"]


def _rank(op: Op) -> int | None:
    """Input 0 is the shape of the sliced tensor. A constant one spares the shape inference."""
    producer = op.producer(0)
    if producer is not None and producer.type == "Const":
        return np.asarray(op.constant(0)).size
    return op.input_shape(0).num_elements()


def _is_valid(verdict: device_tests.Verdict) -> bool:
    return isinstance(verdict.get("ranks"), list) and isinstance(verdict.get("reason"), str)


def _decide(trial: device_tests.Trial) -> device_tests.Verdict:
    outcome = trial(f"{__name__}:wrong_ranks", timeout=_TIME_LIMIT)
    if not outcome.ok:
        return {"ranks": list(_RANKS), "reason": f"the test on the GPU failed: {outcome.message}"}
    listed = ", ".join(map(str, outcome.value))
    reason = f"the GPU is wrong at rank {listed}" if listed else "the GPU passed the test"
    return {"ranks": outcome.value, "reason": reason}


def wrong_ranks() -> list[int]:
    """Runs in a child process, on the raw device."""
    cases = list(itertools.product(_SLICES, ("float32", "float16")))
    return [rank for rank in _RANKS if not all(_is_right(rank, *case) for case in cases)]


def _is_right(rank: int, index: Any, dtype: str) -> bool:
    expected = np.zeros(_SHAPE[:rank], dtype)
    try:
        shape = expected[index].shape
    except IndexError:  # This slice needs a higher rank.
        return True
    upstream = np.arange(1, 1 + np.prod(shape), dtype=dtype).reshape(shape)
    expected[index] = upstream
    with tf.device("/device:GPU:0"), tf.GradientTape() as tape:
        x = tf.constant(expected)
        tape.watch(x)
        try:
            gradient = tape.gradient(x[index], x, tf.constant(upstream))
        except tf.errors.OpError:
            return False
    return np.array_equal(gradient, expected)


HOOKS = Hooks(rules=rules, details=details)
