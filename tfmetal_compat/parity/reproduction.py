"""A standalone script that shows one failure. It needs TensorFlow and NumPy alone."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tfmetal_compat.parity import distributions, program, values
from tfmetal_compat.parity.jobs import Finding, Job
from tfmetal_compat.parity.spec import Case, Input

_RUN = """\
def run(device):
    with tf.device("/device:CPU:0"):
        inputs = {{name: tf.constant(array) for name, array in arrays.items()}}
    with tf.device(device):{variables}
        step = {step}
        return [{{k: v.numpy() for k, v in step(**inputs).items()}} for _ in range({calls})]
"""
_COMPARE = """\
gpu = float(run("/device:GPU:0")[-1][{output!r}][{index}])
{right}
print("{output} at {index}: GPU", gpu, " right", right)
agrees = gpu == right or abs(gpu - right) <= {allowed:.3g} or np.isnan([gpu, right]).all()
raise SystemExit(0 if agrees else 1)
"""
_DRAW = """\
calls = [
    [found[f"output {{i}}"].astype({dtype!r}) for i in range(len(found))]
    for found in run("/device:GPU:0")
]
problem = {check}(calls, {law!r})
print(problem or "The numbers look right.")
raise SystemExit(1 if problem else 0)
"""
_SURVIVE = """\
print({{name: array.shape for name, array in run("/device:GPU:0")[-1].items()}})
"""


def script(finding: Finding, with_fixes: bool = False) -> str:
    """It exits with 0 where the device is right, and otherwise fails as the case did."""
    if finding.after is not None:
        earlier = Finding(finding.after, finding.after.result("pass", message="this comes first"))
        return (
            script(earlier, with_fixes) + "\n\n" + script(replace(finding, after=None), with_fixes)
        )
    job, case = finding.job, finding.job.case
    about = f"{job.name}: {finding.result.message}".replace("\\", "/")
    imports = ["from typing import Any\n", "import numpy as np", "import tensorflow as tf"]
    imports += ["import tfmetal_compat"] * with_fixes
    parts = [
        "\n".join([*(f"# {line}" for line in textwrap.wrap(about, 96)), *imports]),
        f"ops, dtype, on_host = tf.raw_ops, {job.dtype!r}, False",
        *map(inspect.getsource, _helpers(finding)),
        program.source(case),
        _arrays(job, finding.upstream_shape),
        _runner(job, case.repeats if finding.result.worst is None else finding.call),
        _verdict(finding),
    ]
    return "\n\n\n".join(part.strip() for part in parts) + "\n"


def _helpers(finding: Finding) -> list[Callable[..., object]]:
    case = finding.job.case
    used: list[Any] = [item.make for item in case.inputs.values()]
    used += [program.narrow, case.function, finding.random_check]
    used += [program.upstream] * case.gradient
    return [function for function in dict.fromkeys(used) if function]


def _arrays(job: Job, upstream_shape: tuple[int, ...]) -> str:
    lines = [f"rng = np.random.default_rng({program.entropy(job.case, job.seed)})", "arrays = {}"]
    for name, item in job.case.inputs.items():
        dtype = repr(item.dtype) if item.dtype else "dtype"
        lines.append(f"arrays[{name!r}] = narrow({_making(item, job.dtype)}, {dtype})")
    if job.case.gradient:
        lines.append(f"arrays[{program.UPSTREAM!r}] = upstream({upstream_shape})")
    if any(item.make is values.given for item in job.case.inputs.values()):
        lines.insert(0, "nan, inf = np.nan, np.inf")
    return "\n".join(lines)


def _making(item: Input, dtype: str) -> str:
    origin = f"arrays[{item.source!r}]" if item.source else "rng"
    made = f"{item.make.__name__}({', '.join([origin, *map(repr, (item.shape, *item.options))])})"
    return f"{made} * {program.INTEGER_SCALE}" if program.is_spread(item, dtype) else made


def _runner(job: Job, calls: int) -> str:
    held = [name for name, item in job.case.inputs.items() if item.holder == "variable"]
    variables = "".join(f"\n        inputs[{n!r}] = tf.Variable(inputs[{n!r}])" for n in held)
    step = "tf.function(compute, autograph=False)" if job.mode == "graph" else "compute"
    return _RUN.format(variables=variables, step=step, calls=calls)


def _verdict(finding: Finding) -> str:
    job, worst = finding.job, finding.result.worst
    if finding.random_check:
        dtype = "float32" if "float" in job.dtype else job.dtype
        check, law = finding.random_check.__name__, distributions.law_of(job)
        return _DRAW.format(dtype=dtype, check=check, law=law)
    if worst is None:
        return _SURVIVE.format()
    right = f'right = float(run("/device:CPU:0")[-1][{worst.output!r}][{worst.index}])'
    if not _cpu_runs_it(job.case):
        right = f'right = float("{float(worst.reference)}")  # What the CPU gives in float64.'
    return _COMPARE.format(
        output=worst.output, index=worst.index, right=right, allowed=worst.allowed
    )


def _cpu_runs_it(case: Case) -> bool:
    layouts = [call.arguments.get("data_format", "") for call in case.calls]
    return case.function is None and not any(layout.startswith("NC") for layout in layouts)
