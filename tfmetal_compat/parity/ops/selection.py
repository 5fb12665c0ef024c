"""Which jobs a check runs, and in what order."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from tfmetal_compat.errors import unknown_name
from tfmetal_compat.graph.recording import PLUMBING
from tfmetal_compat.parity.jobs import Device, Job
from tfmetal_compat.parity.ops.cases import all_cases, op_names
from tfmetal_compat.parity.results import Result
from tfmetal_compat.parity.spec import FLOATS, SETUP_OPS, Case

Stage = list[list[Job]]  # Groups that may run side by side; a group keeps to one process.

# TensorFlow registers these for every GPU itself. They compute nothing on the device.
_NOT_THE_PLUGINS = re.compile(
    "_?Xla|TfMetalCompat|Ref(Enter|Exit|Identity|Merge|NextIteration|Switch)|TensorArray|Optional"
    "|Collective|Debug|_ScopedAllocator|.*(Iterator|Dataset)|GetOptions|DummyIterationCounter"
    "|BatchFunction|CheckPinned|DeserializeSparse|Fact$|IsTensorFloat32Enabled|Reshape$"
    "|RaggedTensorFromVariant"
)


def cases_for(ops: Collection[str] = ()) -> Sequence[Case]:
    """The cases about these ops, or all. An unknown name is an InputError."""
    if not ops:
        return all_cases()
    known = {name.lower(): name for name in op_names()}
    for op in ops:
        if op.lower() not in known:
            raise unknown_name("op", op, list(known.values()))
    wanted = {known[op.lower()] for op in ops}
    named = [case for case in all_cases() if wanted.intersection((*case.ops, *case.reaches))]
    # A shorter chain inside one of them could be the real culprit.
    chains = {case.ops for case in named if len(case.ops) > 2}
    names = {case.name for case in named}
    return [
        case
        for case in all_cases()
        if case.name in names
        or (len(case.ops) > 1 and any(contains(chain, case.ops) for chain in chains))
    ]


def jobs_for(
    cases: Iterable[Case],
    device: Device,
    *,
    quick: bool = False,
    with_fixes: bool = False,
    seed: int = 0,
) -> list[Job]:
    """Each case in its first dtype, and in the others for which the device has a kernel."""
    jobs = []
    for case in cases:
        if with_fixes and (case.raw_only or "ref" in case.holders):  # Only sessions have those.
            continue
        first, *others = case.dtypes
        ours = with_fixes and f"TfMetalCompat{case.ops[0]}" in device.kernels
        dtypes = [
            dtype
            for dtype in ([] if quick else others)
            if any(device.has(op, dtype) for op in (case.ops[0], *case.reaches))
            or (ours and "float" in dtype)
        ]
        modes = case.quick if quick else case.modes
        jobs += [Job(case, dtype, mode, seed) for dtype in (first, *dtypes) for mode in modes]
    return jobs


def in_stages(jobs: Iterable[Job]) -> list[Stage]:
    """Whatever could explain a job's failure lies in an earlier stage, or earlier in its group."""
    stages: dict[tuple[bool, int, int], dict[str, list[Job]]] = {}
    for job in sorted(jobs, key=lambda job: (len(job.case.ops), job.case.gradient)):
        group = "" if job.case.function else job.case.ops[0]
        stages.setdefault((*round_of(job), _stage(job.case)), {}).setdefault(group, []).append(job)
    return [
        sorted(groups.values(), key=lambda group: not any(job.case.fault for job in group))
        for _, groups in sorted(stages.items())
    ]


def round_of(job: Job) -> tuple[bool, int]:
    """Pairs come last. Before them, the chains of each dtype get fresh processes.

    A fused kernel may abort in one dtype after another, which would hide its other faults.
    """
    is_chain = len(job.case.ops) > 1 and job.dtype in FLOATS
    return job.case.is_pair, FLOATS.index(job.dtype) if is_chain else 0


def _stage(case: Case) -> int:
    if not case.composite:
        return 0 if case.ops[0] in SETUP_OPS.values() else 1
    return 4 if case.function else 3 if case.gradient or len(case.ops) > 2 else 2


def contains(chain: tuple[str, ...], part: tuple[str, ...]) -> bool:
    return any(chain[start : start + len(part)] == part for start in range(len(chain)))


def uncovered(device: Device, results: Iterable[Result]) -> list[str]:
    """The ops with a kernel on the device that nothing ran there."""
    reached = {
        op for result in results for op in (*result.device_ops, *(result.ops * result.failed))
    }
    left = set(device.kernels) - reached - PLUMBING
    return sorted(op for op in left if not _NOT_THE_PLUGINS.match(op))
