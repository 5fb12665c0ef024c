"""The child's side of a device test: it compares the raw GPU with the CPU."""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfmetal_compat._core.comparison import compare
from tfmetal_compat._process import child
from tfmetal_compat.errors import UnavailableError, one_line
from tfmetal_compat.fixes.device_tests import Progress
from tfmetal_compat.graph import devices, recording
from tfmetal_compat.install import environment

_TIMED_RUNS = 20


class Check(NamedTuple):
    """A name passes if all the checks that share it do."""

    name: str
    label: str
    compute: Callable[[], object]  # Called on the GPU. It gives a tensor or a list of them.
    expected: Callable[[], object]  # Called on the CPU.
    ops: Collection[str]  # One of them must run on the GPU, or the check proves nothing.
    slack: float = 1  # This and the next are as for `compare`.
    magnitude: float | None = None


class Timing(NamedTuple):
    """Left out on the simulator, whose times say nothing about a Mac."""

    name: str
    compute: Callable[[], tf.Tensor]


def tensor(values: ArrayLike, dtype: str) -> tf.Tensor:
    """An input that no kernel of the device has touched."""
    with tf.device(devices.CPU):
        return tf.constant(np.asarray(values).astype(tf.as_dtype(dtype).as_numpy_dtype))


def start() -> None:
    if not tf.config.list_logical_devices("GPU"):
        raise UnavailableError("a child process sees no GPU")
    # TensorFlow's own fusions would wake up with the plugin's pass off.
    tf.config.optimizer.set_experimental_options({"remapping": False, "layout_optimizer": False})


def run(checks: str, arguments: Sequence[object], skipped: Collection[str]) -> None:
    left_out = set(skipped)
    for item in child.resolve(checks)(*arguments):
        is_timing = isinstance(item, Timing)
        if item.name in left_out or (is_timing and environment.is_simulated()):
            continue
        child.emit(Progress(item.name))
        try:
            result = _timed(item) if is_timing else Progress(item.name, True, _problem(item))
        except (tf.errors.OpError, UnavailableError) as error:
            result = Progress(item.name, True, one_line(error))
        child.emit(result)
        if result.problem:
            left_out.add(item.name)


def _problem(check: Check) -> str:
    with tf.device(devices.CPU):
        expected = tf.nest.flatten(check.expected())
    with recording.record(fresh=True) as execution, tf.device(devices.GPU):
        found = [result.numpy() for result in tf.nest.flatten(check.compute())]
    if not any(op in check.ops for op in execution.ops_on("GPU")):
        return f"{check.label} did not run on the GPU"
    judge = functools.partial(compare, slack=check.slack, magnitude=check.magnitude)
    if all(judge(got, right).ok for got, right in zip(found, expected)):
        return ""
    return f"{check.label} differs from the CPU"


def _timed(timing: Timing) -> Progress:
    with tf.device(devices.GPU):
        times = timeit.repeat(lambda: timing.compute().numpy(), number=1, repeat=_TIMED_RUNS)
    return Progress(timing.name, True, seconds=min(times))
