"""An assertion for users' own tests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat.errors import InputError, cause_of
from tfmetal_compat.graph.devices import CPU, GPU
from tfmetal_compat.graph.programs import Program, Traced
from tfmetal_compat.models import tracing
from tfmetal_compat.models.layer_names import LayerNames
from tfmetal_compat.models.variables import Variables, run_on_cpu
from tfmetal_compat.parity.model import drift, summary
from tfmetal_compat.parity.model.program_check import ProgramCheck, require_gpu, switched
from tfmetal_compat.parity.model.results import CALL, GRAPH, Drift, ModelReport


def assert_parity(
    fn: Callable[..., object], *args: Any, gradients: bool = True, with_fixes: bool | None = None
) -> ModelReport:
    """Asserts that the GPU computes `fn(*args)` as the CPU does, eagerly and in a graph.

        assert_parity(lambda x: tf.nn.relu(layer(x)), np.random.randn(8, 16))

    `fn` must be fit for `tf.function`. Variables that it uses are left as they were.

    Args:
        args: Tensors and arrays, also nested, are fed to `fn`; float64 arrays become float32, as
            in Keras. Anything else is passed as it is.
        gradients: Also compare the gradients of the floating-point arguments and the variables.
        with_fixes: False checks the raw device. By default the fixes stay as they are, so the
            test sees what the rest of the process does.

    Raises:
        AssertionError: An op is wrong, or none ran on the GPU.
        RuntimeError: TensorFlow sees no GPU.
    """
    __tracebackhide__ = True
    if not callable(fn):
        raise InputError(f"assert_parity needs a function, not a {type(fn).__name__}.")
    require_gpu()
    name = getattr(fn, "name", None) or getattr(fn, "__name__", type(fn).__name__)
    layer_names = LayerNames(whole=name)
    with switched(with_fixes) as fixed:
        report, checker = (
            ModelReport(subject=name, with_fixes=fixed),
            ProgramCheck(layer_names, fixed),
        )
        for what, program, inputs in _programs(fn, args, layer_names, gradients, report):
            cpu = checker.inspect(program, inputs, Variables(CPU), CALL, eager=True)
            gpu = checker.run(program, inputs, Variables(GPU), GRAPH)
            checker.inspect(program, inputs, Variables(CPU), GRAPH)
            if gpu is not None:
                report.drift.append(Drift(what, drift.relative(gpu, cpu)))
        checker.conclude(report)
    checker.try_the_fixes(report)
    if not report.ok or report.counts["unsupported"] or not report.counts["pass"]:
        raise AssertionError(summary.explain(report))
    return report


def _programs(
    fn: Callable[..., object],
    args: Any,
    layer_names: LayerNames,
    gradients: bool,
    report: ModelReport,
) -> list[tuple[str, Program, list[Any]]]:
    leaves = tf.nest.flatten(args)
    fed = [index for index, leaf in enumerate(leaves) if isinstance(leaf, (np.ndarray, tf.Tensor))]
    inputs = tracing.tensors_of([_narrowed(leaves[index]) for index in fed])

    def values(*tensors: tf.Tensor) -> list[tf.Tensor]:
        given = dict(zip(fed, tensors))
        result = fn(
            *tf.nest.pack_sequence_as(args, [given.get(*pair) for pair in enumerate(leaves)])
        )
        outputs = tf.nest.flatten(result, expand_composites=True)
        return [tf.convert_to_tensor(output) for output in outputs if output is not None]

    def slopes(*tensors: tf.Tensor) -> list[tf.Tensor]:
        arguments, upstream = tensors[: len(fed)], tensors[len(fed) :]
        with tf.GradientTape() as tape:
            tape.watch(_floats(arguments))
            outputs = _floats(values(*arguments))
        sources = [*_floats(arguments), *tape.watched_variables()]
        found = tape.gradient(outputs, sources, list(upstream)) if outputs and sources else []
        return [part for part in tf.nest.flatten(found, expand_composites=True) if part is not None]

    def program(function: Callable[..., object], tensors: list[tf.Tensor]) -> Program:
        with layer_names.marking(fn):
            return Traced(tracing.trace(function, tracing.specs_of(tensors)))

    programs = [("values", program(values, inputs), inputs)]
    if gradients:
        rng = np.random.default_rng(0)
        outputs = _floats(run_on_cpu(programs[0][1], inputs, Variables(CPU)))
        drawn = [np.asarray(rng.normal(size=o.shape), o.dtype.as_numpy_dtype) for o in outputs]
        both = inputs + tracing.tensors_of(drawn)
        try:
            programs.append(("gradients", program(slopes, both), both))
        except LookupError as error:  # An op has no gradient, on any device.
            report.notes.append(f"The gradients were not compared: {cause_of(error)}")
    return programs


def _narrowed(value: np.ndarray | tf.Tensor) -> np.ndarray:
    is_double = isinstance(value, np.ndarray) and value.dtype == np.float64
    return value.astype(np.float32) if is_double else np.asarray(value)


def _floats(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tensor for tensor in tensors if tensor.dtype.is_floating]
