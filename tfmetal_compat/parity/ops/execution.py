"""Runs a job's program on the device, and on the CPU for comparison."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Optional

import numpy as np
import tensorflow as tf

from tfmetal_compat.graph.devices import CPU, GPU
from tfmetal_compat.lowering import cpu_ops
from tfmetal_compat.parity import program
from tfmetal_compat.parity.jobs import Job
from tfmetal_compat.parity.spec import FLOATS, Case

Arrays = dict[str, np.ndarray]
Compute = Callable[..., dict[str, tf.Tensor]]
Signature = tuple[tuple[tuple[Optional[int], ...], str], ...]
# How the CPU says that it cannot run something.
REFUSALS = (tf.errors.OpError, TypeError, ValueError, LookupError, NotImplementedError)


@dataclass(frozen=True)
class Expectation:
    """The inputs of a job, and the host's results for each call."""

    inputs: Arrays
    reference: list[Arrays]
    cpu: list[Arrays] | None
    terms: Arrays | None


def expect(job: Job) -> Expectation:
    """Raises one of REFUSALS if the CPU cannot run the case in any precision."""
    case = job.case
    inputs = program.make_inputs(case, job.dtype, job.seed)
    if case.distribution:
        return Expectation(inputs, [], None, None)
    if case.gradient:
        inputs[program.UPSTREAM] = program.upstream(_output_shape(job, inputs))
    precise = ("float64", "float32") if job.dtype in FLOATS else ()
    cpu, wide, refusal = None, None, None
    for dtype in dict.fromkeys([job.dtype, *precise]):
        try:
            found = _on_host(case, inputs, dtype)
        except REFUSALS as error:
            refusal = refusal or error
            continue
        wide = dtype, found
        if dtype != job.dtype:
            break
        cpu = found
    if wide is None:
        raise refusal  # type: ignore[misc]
    # Terms cancel just the same where the CPU has no wider kernel, as for AvgPool3D.
    dtype, reference = wide
    cancels = case.rounding == "terms" and precise
    terms = _on_host(case, inputs, dtype, absolute=True)[0] if cancels else None
    return Expectation(inputs, reference, cpu, terms)


def on_device(job: Job, inputs: Arrays) -> Iterator[Arrays]:
    """The result of each call."""
    text = program.source(job.case)
    compute = _define(text, job.dtype, job.case.function, on_host=False)
    tensors = _place(job.case, inputs, GPU)
    if job.mode == "graph":
        if "variable" in job.case.holders or job.case.distribution:  # These keep state.
            compute = _trace(compute, tensors, GPU)
        else:
            compute = _shared_trace(compute, signature(job, inputs))
    for _ in range(job.case.repeats):
        yield _run(compute, tensors, GPU)


def signature(job: Job, inputs: Arrays) -> Signature:
    """The shapes and dtypes that a graph is traced for.

    One op alone gets unknown sizes: its samples then share a trace, and no optimizer folds it
    away. The others get static ones, on which fusions depend.
    """
    static = job.case.composite or "ref" in job.case.holders or job.case.reaches
    return tuple(
        (array.shape if static else (None,) * array.ndim, array.dtype.name)
        for array in inputs.values()
    )


def graph_of(job: Job, inputs: Arrays) -> tf.Graph:
    """The job's graph, neither optimized nor run."""
    compute = _define(program.source(job.case), job.dtype, job.case.function, on_host=False)
    tensors = _place(job.case, inputs, CPU)
    with tf.device(CPU):
        return tf.function(lambda *x: compute(*x), autograph=False).get_concrete_function(*tensors)


@functools.lru_cache(maxsize=512)
def _define(text: str, dtype: str, function: Any, on_host: bool) -> Compute:
    ops = cpu_ops.CpuOps() if on_host else tf.raw_ops
    names = {"tf": tf, "ops": ops, "dtype": dtype, "on_host": on_host}
    if function is not None:
        names[function.__name__] = function
    exec(text, names)  # The text is made from the table of cases alone.
    return names["compute"]


@functools.lru_cache(maxsize=64)
def _shared_trace(compute: Compute, shapes: Signature) -> Any:
    specs = [tf.TensorSpec(shape, dtype) for shape, dtype in shapes]
    with tf.device(GPU):
        return tf.function(compute, autograph=False).get_concrete_function(*specs)


def _trace(compute: Compute, tensors: list[tf.Tensor], device: str) -> Compute:
    """A function of the plain tensors that has captured the variables."""

    def plain(values: Any) -> list[tf.Tensor]:
        return [value for value in values if not isinstance(value, tf.Variable)]

    def with_variables(*given: tf.Tensor) -> object:
        rest = iter(given)
        return compute(*(t if isinstance(t, tf.Variable) else next(rest) for t in tensors))

    with tf.device(device):
        traced = tf.function(with_variables, autograph=False).get_concrete_function(*plain(tensors))
    return lambda *given: traced(*plain(given))


def _on_host(case: Case, inputs: Arrays, dtype: str, absolute: bool = False) -> list[Arrays]:
    arrays = dict(inputs)
    for name, item in case.inputs.items():
        if item.dtype is None:
            arrays[name] = inputs[name].astype(tf.as_dtype(dtype).as_numpy_dtype)
            arrays[name] = np.abs(arrays[name]) if absolute else arrays[name]
    compute = _define(program.source(case), dtype, case.function, on_host=True)
    tensors = _place(case, arrays, CPU)
    if "ref" in case.holders or "eager" not in case.modes:
        compute = _trace(compute, tensors, CPU)
    calls = case.repeats if "variable" in case.holders else 1
    return [_run(compute, tensors, CPU) for _ in range(calls)]


def _output_shape(job: Job, inputs: Arrays) -> tuple[int, ...]:
    forward = replace(job.case, gradient=False)
    return _on_host(forward, inputs, "float32")[0]["output 0"].shape


def _place(case: Case, arrays: Arrays, device: str) -> list[tf.Tensor]:
    """Tensors are made on the CPU, so that no kernel of the device touches them first."""
    with tf.device(CPU):
        tensors = {name: tf.constant(array) for name, array in arrays.items()}
    with tf.device(device):
        for name, item in case.inputs.items():
            if item.holder == "variable":
                tensors[name] = tf.Variable(tensors[name])
    return list(tensors.values())


def _run(compute: Compute, tensors: list[tf.Tensor], device: str) -> Arrays:
    with tf.device(device):
        return {name: np.asarray(tensor.numpy()) for name, tensor in compute(*tensors).items()}
