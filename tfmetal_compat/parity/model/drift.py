"""How far the devices drift apart from end to end. It is information, never a verdict: rounding
alone can grow without bound in a deep network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import tensorflow as tf


def relative(gpu: Sequence[tf.Tensor], cpu: Sequence[tf.Tensor]) -> float:
    error = size = 0.0
    for got, right in zip(gpu, cpu):
        if not right.dtype.is_floating:
            continue
        if got.shape != right.shape:
            return math.inf
        got, right = (np.asarray(tensor, np.float64).ravel() for tensor in (got, right))
        with np.errstate(all="ignore"):
            difference = got - right
            if not np.isfinite(right).all():  # Where both have the same NaN, they agree.
                same = (got == right) | (np.isnan(got) & np.isnan(right))
                difference, right = difference[~same], right[np.isfinite(right)]
            error += float(np.einsum("i,i", difference, difference))
            size += float(np.einsum("i,i", right, right))
    if not math.isfinite(error):
        return math.inf
    return math.sqrt(error / size) if size else math.inf if error else 0.0


def class_changes(
    gpu: tf.Tensor, cpu: tf.Tensor, loss_name: str, compiled: bool
) -> tuple[int, int] | None:
    """How many of how many predictions differ in class. None if the output names no class."""
    classifies = any(word in loss_name for word in ("entropy", "hinge", "divergence"))
    if not cpu.dtype.is_floating or gpu.shape != cpu.shape or (compiled and not classifies):
        return None
    gpu, cpu = np.asarray(gpu, np.float64), np.asarray(cpu, np.float64)
    if "binary" in loss_name or cpu.ndim == 1 or cpu.shape[-1] == 1:
        probabilities = bool(np.all((cpu >= 0) & (cpu <= 1)))
        if not (compiled or probabilities):
            return None
        changed = (gpu > 0.5 * probabilities) != (cpu > 0.5 * probabilities)
    else:
        changed = gpu.argmax(axis=-1) != cpu.argmax(axis=-1)
    return int(changed.sum()), changed.size
