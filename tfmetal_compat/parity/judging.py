"""Turns what the device returned into a finding."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tfmetal_compat._core.comparison import Comparison, compare, typical_size, worst_of
from tfmetal_compat.parity import distributions
from tfmetal_compat.parity.jobs import Finding, Job
from tfmetal_compat.parity.ops.execution import Arrays, Expectation
from tfmetal_compat.parity.spec import FLOATS


def judge(job: Job, expected: Expectation, calls: Iterable[Arrays]) -> Finding:
    if job.case.distribution:
        return _judge_draws(job, [[draws[k] for k in _in_order(draws)] for draws in calls])
    worst, number, size = Comparison(), 0, job.case.size
    before: Arrays = {}
    for number, outputs in enumerate(calls, start=1):
        if len(expected.reference) == 1 and before and _identical(outputs, before):
            continue
        before = outputs
        size = max([size, *(array.size for array in outputs.values())])
        comparison = _compare_call(job, expected, outputs, number)
        worst = max(comparison, worst, key=lambda found: found.excess)
        if not comparison.ok:
            break
    message = worst.message and worst.message + _inputs_there(job, expected.inputs, worst)
    result = job.result(
        "pass" if worst.ok else "mismatch",
        size=size,
        message=message,
        excess=worst.excess,
        worst=None if worst.ok else worst.worst,
    )
    return Finding(job, result, wrong=worst.wrong, call=number)


def _compare_call(job: Job, expected: Expectation, outputs: Arrays, number: int) -> Comparison:
    at = min(number, len(expected.reference)) - 1
    coarse = job.dtype in FLOATS[1:] and job.case.rounding != "exact"
    comparisons = []
    for name, reference in expected.reference[at].items():
        if name.startswith("step"):
            continue
        magnitude: np.ndarray | float = 0.0
        if expected.terms is not None:
            magnitude = expected.terms[name]
        elif job.case.rounding == "typical":
            magnitude = max(1.0, typical_size(reference))
        comparisons.append(
            compare(
                outputs[name],
                reference,
                expected.cpu[at][name] if expected.cpu else None,
                dtype=job.dtype if coarse else None,
                magnitude=magnitude,
                slack=job.case.slack * (at + 1) ** 0.5,  # A variable gathers each step's rounding.
                output=name,
            )
        )
    return worst_of(comparisons)


def _inputs_there(job: Job, inputs: Arrays, comparison: Comparison) -> str:
    """For an op that treats each element alone, the inputs of the worst one."""
    worst = comparison.worst
    alike = {array.shape for array in inputs.values()}
    if worst is None or job.case.composite or job.case.rounding == "terms" or len(alike) != 1:
        return ""
    if job.case.holders != {"tensor"} or next(iter(inputs.values())).size != comparison.size:
        return ""
    if len(job.case.calls[0].arguments) != len(inputs):  # It has axes or a permutation.
        return ""
    values = [f"{name} = {float(array[worst.index]):.7g}" for name, array in inputs.items()]
    return f"; the worst has {', '.join(values)}"


def _judge_draws(job: Job, calls: list[list[np.ndarray]]) -> Finding:
    if job.dtype in FLOATS[1:]:
        calls = [[draw.astype("float32") for draw in draws] for draws in calls]
    size = calls[0][0].size
    for check in distributions.CHECKS:
        problem = check(calls, distributions.law_of(job))
        if problem:
            return Finding(
                job, job.result("mismatch", size=size, message=problem), random_check=check
            )
    return Finding(job, job.result("pass", size=size))


def _in_order(outputs: Arrays) -> list[str]:
    return sorted(outputs, key=lambda name: (len(name), name))


def _identical(left: Arrays, right: Arrays) -> bool:
    return all(np.array_equal(left[name], right[name]) for name in left)
