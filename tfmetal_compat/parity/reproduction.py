"""A standalone script that shows one failure. It needs TensorFlow and NumPy alone."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable

from tfmetal_compat._core.comparison import FORMATS
from tfmetal_compat.parity import distributions, program
from tfmetal_compat.parity.jobs import Finding, Job
from tfmetal_compat.parity.spec import Case, Input

_HEAD = """\
# Written by the parity checker. It fails where the GPU has this fault:
#
{about}
{future}import numpy as np
import tensorflow as tf
{fixes}
assert tf.config.list_physical_devices("GPU"), "TensorFlow sees no GPU"
ops, dtype, on_host = tf.raw_ops, {dtype!r}, False
nan, inf = np.nan, np.inf
"""
_FUTURE = "from __future__ import annotations\n\n"  # For the helpers, on Python 3.9.
_RUN = """\
def run(device):
    with tf.device("/device:CPU:0"):
        inputs = {{name: tf.constant(array) for name, array in arrays.items()}}
    with tf.device(device):{variables}
        step = {step}
        return [{{k: v.numpy() for k, v in step(**inputs).items()}} for _ in range({calls})]
"""
_COMPARE_ONE = """\
gpu = float(run("/device:GPU:0")[-1][{output!r}][{index}])
{right}
print("{output} at {index}: GPU", gpu, " right", right)
np.testing.assert_allclose(gpu, right, rtol=0, atol={allowed:.3g})
"""
_COMPARE_ALL = """\
gpu = run("/device:GPU:0")[-1]
on_host = True
for name, cpu in run("/device:CPU:0")[-1].items():
    wide = complex if cpu.dtype.kind == "c" else float
    found, right = gpu[name].astype(wide), cpu.astype(wide)
    size = np.abs(right[np.isfinite(right)]).sum() / max(right.size, 1)
    np.testing.assert_allclose(found, right, {tolerance:g}, {tolerance:g} * size, err_msg=name)
print("The GPU is right.")
"""
_DRAW = """\
calls = [
    [found[f"output {{i}}"].astype({dtype!r}) for i in range(len(found))]
    for found in run("/device:GPU:0")
]
problem = {check}(calls, {law!r})
assert not problem, problem
print("The numbers look right.")
"""
_SURVIVE = """\
print({{name: array.shape for name, array in run("/device:GPU:0")[-1].items()}})
"""


def script(finding: Finding, with_fixes: bool = False) -> str:
    """It exits with 0 where the device is right, and otherwise fails as the case did."""
    if finding.after is None:
        return _script(finding, with_fixes, _FUTURE)
    earlier = Finding(finding.after, finding.after.result("pass", message="this comes first"))
    return script(earlier, with_fixes) + "\n\n" + _script(finding, with_fixes, "")


def _script(finding: Finding, with_fixes: bool, future: str) -> str:
    job, case = finding.job, finding.job.case
    about = f"{job.name}: {finding.result.message}".replace("\\", "/")
    parts = [
        _HEAD.format(
            about="\n".join(f"# {line}" for line in textwrap.wrap(about, 96)),
            future=future,
            fixes="import tfmetal_compat\n" if with_fixes else "",
            dtype=job.dtype,
        ),
        *map(inspect.getsource, _helpers(finding)),
        program.source(case),
        _arrays(job, finding.upstream_shape),
        _runner(job, case.repeats if finding.result.worst is None else finding.call),
        _verdict(finding),
    ]
    return "\n\n\n".join(part.strip() for part in parts) + "\n"


def _helpers(finding: Finding) -> list[Callable[..., object]]:
    case = finding.job.case
    used: list[Callable[..., object] | None] = [item.make for item in case.inputs.values()]
    used += [program.narrow, case.function, finding.random_check]
    used.append(program.upstream if case.gradient else None)
    return [function for function in dict.fromkeys(used) if function]


def _arrays(job: Job, upstream_shape: tuple[int, ...]) -> str:
    lines = [f"rng = np.random.default_rng({program.entropy(job.case, job.seed)})", "arrays = {}"]
    for name, item in job.case.inputs.items():
        dtype = repr(item.dtype) if item.dtype else "dtype"
        lines.append(f"arrays[{name!r}] = narrow({_making(item, job.dtype)}, {dtype})")
    if job.case.gradient:
        lines.append(f"arrays[{program.UPSTREAM!r}] = upstream({upstream_shape})")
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
    if worst is not None and not isinstance(worst.reference, str):  # Complex ones are text.
        right = f'right = float(run("/device:CPU:0")[-1][{worst.output!r}][{worst.index}])'
        if job.case.function or not _cpu_has_kernels(job.case):
            right = f'right = float("{float(worst.reference)}")  # What the CPU gives in float64.'
        return _COMPARE_ONE.format(
            output=worst.output, index=worst.index, right=right, allowed=worst.allowed
        )
    if finding.result.status == "mismatch" and _cpu_has_kernels(job.case):
        epsilon = FORMATS[job.dtype].epsilon if job.dtype in FORMATS else 0
        return _COMPARE_ALL.format(tolerance=max(1e-4, 4 * epsilon))
    return _SURVIVE.format()


def _cpu_has_kernels(case: Case) -> bool:
    return not any(
        call.op.startswith("CudnnRNN") or call.arguments.get("data_format", "").startswith("NC")
        for call in case.calls
    )
