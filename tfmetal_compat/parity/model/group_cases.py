"""A failing group as a case of the op suite, which needs neither the model nor its data."""

from __future__ import annotations

import base64
import contextlib
import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfmetal_compat.graph import replay
from tfmetal_compat.models.interpreter import CALLS, Interpreter
from tfmetal_compat.models.tracing import tensors_of
from tfmetal_compat.parity import node_calls, program, values
from tfmetal_compat.parity.jobs import Finding, Job
from tfmetal_compat.parity.model.groups import Group, Stored
from tfmetal_compat.parity.model.judging import Comparer, Judgement
from tfmetal_compat.parity.ops.cases import recurrent
from tfmetal_compat.parity.spec import Call, Case, Constant, Input, Output

_LITERAL_SIZE = 16
_PACKED_BYTES = 2**20
_CALLS = 12  # Some faults appear only after a few.


def finding(group: Group, verdict: Judgement, comparer: Comparer) -> Finding | None:
    """It has random inputs like the group's, unless only the real ones show the fault."""
    without_values = Judgement(verdict.status, message=verdict.message)  # True of other inputs too.
    if group.members[-1][0].type in CALLS:
        case = _recurrent_case(group)
        return None if case is None else _finding(case, group, without_values)
    arrays = [np.asarray(tensor) for tensor in group.tensors]
    case = _case(group, [_like(array) for array in arrays])
    if verdict.status in ("mismatch", "error"):
        again = _with_inputs_of(case, group, comparer)
        if again and again.status == verdict.status:
            verdict = again
        elif sum(array.nbytes for array in arrays) <= _PACKED_BYTES:
            case = _case(group, [_packed(array) for array in arrays])
        else:
            verdict = without_values
    return _finding(case, group, verdict)


def _finding(case: Case, group: Group, verdict: Judgement) -> Finding:
    named = replace(case, name=f"{case.name} in {group.label.path!a}", seed_name=case.name)
    job = Job(named, group.dtype, "eager" if group.eager else "graph")
    worst = verdict.comparison.worst
    if worst is not None:
        outputs = [f"output {index}" for index in group.results]
        outputs += [f"a{i}" for i, item in enumerate(group.arguments) if isinstance(item, Stored)]
        worst = replace(worst, output=outputs[int(worst.output.removeprefix("output "))])
    result = job.result(verdict.status, message=verdict.message, worst=worst)
    return Finding(job, result, call=case.repeats)


def _recurrent_case(group: Group) -> Case | None:
    """Keras 2 calls a function for which the device runs CudnnRNN, so its nodes say nothing."""
    callee = group.program.body(group.members[-1][0].values["f"])
    kind = callee.attr("api_implements").partition("_")[0].upper()
    name = f"{kind}/from a state/gradient" if group.label.backward else f"{kind}/masked"
    return next((case for case in recurrent.cases() if case.name == name), None)


def _case(group: Group, inputs: Sequence[Input]) -> Case:
    given: dict[replay.Source, object] = {}
    for index, (item, argument) in enumerate(zip(inputs, group.arguments)):
        is_variable = isinstance(argument, Stored)
        given[index] = replace(
            item, name=f"a{index}", holder="variable" if is_variable else "tensor"
        )
    calls: list[Call] = []
    for position, (node, sources) in enumerate(group.members):
        if node.type == "Const":
            array = tf.make_ndarray(node.values["value"])
            (items,) = node_calls.literal(array).options
            given[position, 0] = Constant(items, array.dtype.name, array.shape)
            continue
        for index in range(len(node.outputs)):
            given[position, index] = Output(len(calls), index)
        calls.append(node_calls.call_of(node, [given[source] for source in sources]))
    has_state = any(isinstance(argument, Stored) for argument in group.arguments)
    return Case(
        "+".join(group.ops),
        group.ops,
        tuple(calls),
        repeats=1 if has_state else _CALLS,
        outputs=max(group.results, default=0) + 1,
    )


def _with_inputs_of(case: Case, group: Group, comparer: Comparer) -> Judgement | None:
    arrays = program.make_inputs(case, group.dtype, seed=0)
    group = group.with_tensors(tensors_of([arrays[f"a{index}"] for index in range(len(arrays))]))
    with contextlib.suppress(tf.errors.OpError):
        return comparer.decide(group, group.interpret(Interpreter(group.program)))
    return None


def _like(array: np.ndarray) -> Input:
    if array.size <= _LITERAL_SIZE:
        return node_calls.literal(array)
    if array.dtype.kind in "iub":
        ends = (int(array.min()), int(array.max()) + 1)
        return Input(values.integers, array.shape, ends, array.dtype.name)
    numbers = array.real if array.dtype.kind == "c" else array.astype("float64")
    finite = numbers[np.isfinite(numbers)]
    low, high = (float(f"{end:.3g}") for end in (finite.min(initial=0), finite.max(initial=0)))
    return Input(values.uniform, array.shape, (low, high), array.dtype.name)


def _packed(array: np.ndarray) -> Input:
    if array.size <= _LITERAL_SIZE:
        return node_calls.literal(array)
    stream = io.BytesIO()
    np.savez_compressed(stream, array.astype("float32") if array.dtype.kind == "V" else array)
    text = base64.b64encode(stream.getvalue()).decode()
    return Input(values.packed, array.shape, (text,), array.dtype.name)
