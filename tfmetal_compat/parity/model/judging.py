"""Runs a group on the GPU and decides whether its result is right."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat._core import comparison
from tfmetal_compat._core.comparison import Comparison
from tfmetal_compat.errors import cause_of
from tfmetal_compat.graph import devices, recording, replay
from tfmetal_compat.models.interpreter import CALLS, Interpreter
from tfmetal_compat.parity.model.groups import Group
from tfmetal_compat.parity.model.watch import Watch
from tfmetal_compat.parity.ops import child

_CLOSE = 0.25  # Within this share of the allowance from the CPU, no reference is needed.
_TRIALS = 4
_SEVERAL_OPS = 4.0


@dataclass(frozen=True)
class Judgement:
    status: str
    comparison: Comparison = field(default_factory=Comparison)
    message: str = ""
    kernels: tuple[str, ...] = ()  # What the GPU ran.


def failure(error: tf.errors.OpError) -> Judgement:
    return Judgement(
        "unsupported" if child.DECLINED.search(error.message) else "error", message=cause_of(error)
    )


class Comparer:
    """Keeps one function for all equal groups. Use another once the fixes change."""

    def __init__(self, watch: Watch, suffix: tuple[str, ...] = ()) -> None:
        self._watch, self._suffix = watch, suffix
        self._functions: dict[Hashable, tuple[replay.Function, tuple[str, ...]]] = {}

    def decide(self, group: Group, cpu: Sequence[tf.Tensor]) -> Judgement:
        """`cpu` holds the CPU's results, as `Group.run` orders them."""
        key = (*group.ops, *self._suffix)
        if crash := self._watch.crash(key):
            return Judgement(crash[0], message=crash[1], kernels=group.ops)
        try:
            with self._watch.attempt(key):
                device, kernels = self._run(group)
        except tf.errors.OpError as error:
            return failure(error)
        if not kernels:
            return Judgement("cpu")
        found = judge(group, device, [tensor.numpy() for tensor in cpu])
        return Judgement("pass" if found.ok else "mismatch", found, found.message, kernels)

    def _run(self, group: Group) -> tuple[list[tf.Tensor], tuple[str, ...]]:
        if group.eager and group.members[-1][0].type not in CALLS:
            outputs = group.interpret(Interpreter(group.program, devices.GPU))
            on_gpu = any("GPU:" in tensor.backing_device for tensor in outputs)
            return [tensor.numpy() for tensor in outputs], group.ops if on_gpu else ()
        key = group.key

        def compute(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
            if key in self._functions:
                return self._functions[key][0](inputs)
            function = replay.group_function(group.members, inputs, group.results, group.as_traced)
            with recording.record() as run:
                outputs = function(inputs)
            self._functions[key] = function, _kernels(run)
            return outputs

        with tf.device(devices.GPU):
            return [tensor.numpy() for tensor in group.run(compute)], self._functions[key][1]


def _kernels(run: recording.Execution) -> tuple[str, ...]:
    if run.ops_on("GPU") or run.ops_on("CPU"):
        return run.ops_on("GPU")
    # TensorFlow 2.11 does not report the body of a call that it did not inline.
    return tuple({node.op for node in run.nodes if node.op in CALLS and node.device == "GPU"})


def judge(group: Group, device: Sequence[tf.Tensor], cpu: Sequence[tf.Tensor]) -> Comparison:
    """Each stage costs more than the last, and is only reached by what that one doubts."""
    distance = max(map(distance_from_cpu, device, cpu), default=0.0)
    if distance <= _CLOSE:
        return Comparison(distance)
    dtype = group.dtype
    reference, precise = _reference(group, cpu)
    several = len(group.ops) > 1 or group.ops[-1] in CALLS or "RNN" in group.ops[-1]
    slack = _SEVERAL_OPS if several or not precise else 1.0

    def compare(magnitudes: Sequence[Any]) -> Comparison:
        return comparison.worst_of(
            comparison.compare(
                *arrays, dtype=dtype, magnitude=magnitude, slack=slack, output=f"output {index}"
            )
            for index, (*arrays, magnitude) in enumerate(zip(device, reference, cpu, magnitudes))
        )

    found = compare([None] * len(cpu))
    if found.ok or found.problem:
        return found
    return compare(_magnitudes(group, reference, precise, dtype))


def distance_from_cpu(device: tf.Tensor, cpu: tf.Tensor) -> float:
    """The largest difference, as a share of the rounding that the comparison allows."""
    device, cpu = np.asarray(device), np.asarray(cpu)
    if np.array_equal(device, cpu):
        return 0.0
    number = comparison.FORMATS.get(cpu.dtype.name)
    if number is None or device.shape != cpu.shape:
        return np.inf
    wide = np.float64 if cpu.itemsize == 8 else np.float32
    device, cpu = (array.astype(wide, copy=False).ravel() for array in (device, cpu))
    with np.errstate(all="ignore"):
        size = np.abs(cpu)
        size += size.mean() * number.term_ulps / number.own_ulps + number.smallest
        share = float(np.max(np.abs(device - cpu) / size)) / (number.own_ulps * number.epsilon)
    return share if np.isfinite(share) and np.isfinite(size[0]) else np.inf


def _widened(group: Group) -> Group:
    with tf.device(devices.CPU):
        tensors = [tf.cast(t, tf.float64) if t.dtype.is_floating else t for t in group.tensors]
    return group.with_tensors(tensors)


def _reference(group: Group, cpu: Sequence[tf.Tensor]) -> tuple[list[tf.Tensor], bool]:
    """The results in float64, or the CPU's own where it has no kernel for that."""
    with contextlib.suppress(tf.errors.OpError):
        results = _widened(group).interpret(Interpreter(group.program, precise=True))
        if [tuple(result.shape) for result in results] == [np.shape(array) for array in cpu]:
            return [r.numpy() if r.dtype.is_floating else c for r, c in zip(results, cpu)], True
    return list(cpu), False


def _magnitudes(
    group: Group, reference: Sequence[tf.Tensor], precise: bool, dtype: str
) -> list[Any]:
    """The size of the terms behind each result, seen in how it moves when they are rounded anew.

    A sum can cancel to nothing, as does the gradient of a bias before a BatchNormalization.
    """
    epsilon, rng = comparison.FORMATS[dtype].epsilon, np.random.default_rng(0)

    def disturb(value: tf.Tensor) -> tf.Tensor:
        if isinstance(value, replay.Slot) or not value.dtype.is_floating:
            return value
        factors = 1 + epsilon * rng.standard_normal(tuple(value.shape), np.float32).astype(float)
        return value * tf.cast(tf.constant(factors, tf.float64), value.dtype)

    start, interpreter = (
        _widened(group) if precise else group,
        Interpreter(group.program, precise=precise),
    )
    try:
        trials = [start.interpret(interpreter, disturb) for _ in range(_TRIALS)]
    except tf.errors.OpError:
        return [None] * len(reference)
    magnitudes: list[Any] = []
    for exact, moved in zip(reference, zip(*trials)):
        if not moved[0].dtype.is_floating or not np.size(exact):
            magnitudes.append(None)
            continue
        with np.errstate(all="ignore"):
            moves = [np.abs(trial.numpy().astype(float) - exact) for trial in moved]
            terms = np.nan_to_num(np.max(moves, axis=0) / epsilon, nan=0, posinf=0)
        magnitudes.append(np.maximum(terms, max(np.median(terms), comparison.typical_size(exact))))
    return magnitudes
