"""The gradient of `x[i]`, which the plugin has copied into every row of a rank-5 tensor.

The first such gradient starts a test of the device. The ranks that fail it go to the CPU.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Union, cast

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes.base import Details, Hooks
from tfmetal_compat.fixes.device_checks import Check, tensor
from tfmetal_compat.fixes.device_tests import DeviceTest, Verdict
from tfmetal_compat.graph import registry
from tfmetal_compat.lowering.cpu import rerun_on_cpu
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_OP = "StridedSliceGrad"
_RANKS = range(1, 7)  # The last one speaks for all higher ranks.
_SHAPE = (3, 4, 2, 3, 2, 3)
Index = Union[int, slice, tuple]
_SLICES: tuple[Index, ...] = (
    0,
    1,
    -1,
    np.s_[1:],
    np.s_[::-2],
    np.s_[:, 1],
    np.s_[..., 1],
    np.s_[1, ..., None],
)


def _from_format_1(stored: Mapping[str, object]) -> Verdict | None:
    ranks = stored.get("ranks")
    if not isinstance(ranks, list) or "failed" in str(stored.get("reason")):
        return None
    right = [str(rank) for rank in _RANKS if rank not in ranks]
    return Verdict(right, {str(rank): "differs from the CPU" for rank in ranks})


TEST = DeviceTest(
    "slice-gradient",
    f"{__name__}:checks",
    (),
    "testing the gradient of slices on the GPU, once",
    _from_format_1,
)


def rules() -> RuleSet:
    return [Rule([_OP], rerun_on_cpu, when=_is_wrong, eager_filter=_may_be_wrong)]


def details() -> Details:
    verdict = TEST.known()
    if verdict is None:
        return {"route": "untested", "route_reason": "the first such gradient starts the test"}
    if verdict.failure:
        return {"route": "cpu", "route_reason": f"the test on the GPU failed: {verdict.failure}"}
    if verdict.wrong:
        ranks = ", ".join(verdict.wrong)
        return {"route": "cpu", "route_reason": f"the GPU is wrong at rank {ranks}"}
    return {"route": "gpu", "route_reason": "the GPU passed the test"}


def _passed(verdict: Verdict, rank: int) -> bool:
    return verdict.passed(str(min(max(rank, _RANKS[0]), _RANKS[-1])))


def _may_be_wrong(arguments: Sequence[object]) -> bool:
    verdict = TEST.known()
    return verdict is None or not _passed(verdict, len(cast(Sized, arguments[0])))


def _is_wrong(op: Op) -> bool:
    if not op.has_kernel("GPU"):
        return False
    verdict = TEST.verdict()
    if all(_passed(verdict, rank) for rank in _RANKS):
        return False
    rank = _rank(op)
    return rank is None or not _passed(verdict, rank)


def _rank(op: Op) -> int | None:
    """Input 0 is the shape of the sliced tensor. A constant one spares the shape inference."""
    producer = op.producer(0)
    if producer is not None and producer.type == "Const":
        return np.asarray(op.constant(0)).size
    return op.input_shape(0).num_elements()


def checks() -> Iterator[Check]:
    dtypes = [dtype for dtype in ("float32", "float16") if registry.has_kernel(_OP, {"T": dtype})]
    for rank, index, dtype in itertools.product(_RANKS, _SLICES, dtypes):
        with contextlib.suppress(IndexError):  # This slice needs a higher rank.
            yield _check(rank, index, dtype)


def _check(rank: int, index: Index, dtype: str) -> Check:
    expected = np.zeros(_SHAPE[:rank])
    shape = expected[index].shape
    expected[index] = upstream = np.arange(1, 1 + np.prod(shape)).reshape(shape)

    def gradient() -> tf.Tensor:
        x = tensor(expected, dtype)
        with tf.GradientTape() as tape:
            tape.watch(x)
            return tape.gradient(x[index], x, tensor(upstream, dtype))

    return Check(str(rank), f"the gradient at rank {rank}", gradient, lambda: expected, [_OP], 0)


HOOKS = Hooks(rules=rules, details=details)
