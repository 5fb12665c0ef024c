"""Runs jobs on the device, and traces each failure to the smallest thing that explains it."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace

from tfmetal_compat.parity.jobs import Device, Finding, Job
from tfmetal_compat.parity.ops import selection
from tfmetal_compat.parity.ops.cases import all_cases, recurrent
from tfmetal_compat.parity.ops.runner import Runner
from tfmetal_compat.parity.spec import LARGE

Ops = tuple[str, ...]
Progress = Callable[[int, int, str], None]

MANY_CALLS = 1000
# What they get from their forward op is in the device's own form, so they cannot be run alone.
_INSEPARABLE = ("FusedBatchNormGradV3", *recurrent.BACKWARD_OPS, *recurrent.FORWARD_OPS)
_CLEARLY_WORSE = 3


class Investigation:
    """Its findings stay valid if `run` is interrupted."""

    def __init__(
        self,
        runners: Sequence[Runner],
        device: Device,
        progress: Progress | None = None,
        on_culprit: Callable[[Finding], object] | None = None,
    ) -> None:
        self.findings: list[Finding] = []
        self.skipped: list[str] = []
        self._runners, self._device = runners, device
        self._progress, self._on_culprit = progress, on_culprit
        self._lock = threading.Lock()
        self._wrong: dict[Ops, list[Finding]] = {}
        self._banned: set[Ops] = set()  # Confirmed to abort or hang.
        self._absent: set[tuple[Ops, str]] = set()  # Seen to have no kernel in that dtype.
        self._examined: set[str] = set()
        self._done = self._total = self._dtype_of_round = 0

    def run(self, jobs: Sequence[Job]) -> None:
        self._total = len(jobs)
        with ThreadPoolExecutor(len(self._runners)) as pool:
            running = []
            try:
                for stage in selection.in_stages(jobs):
                    self._begin_round(stage[0][0])
                    groups: queue.SimpleQueue[list[Job]] = queue.SimpleQueue()
                    for group in stage:
                        groups.put(group)
                    crew = self._runners[: len(stage)]
                    running = [pool.submit(self._work, runner, groups) for runner in crew]
                    for future in wait(running, return_when=FIRST_EXCEPTION).done:
                        future.result()
            except BaseException:
                while True:  # A child may just be starting, so the order is repeated.
                    for runner in self._runners:
                        runner.stop()
                    if not wait(running, timeout=0.1).not_done:
                        raise

    def _begin_round(self, first: Job) -> None:
        _, dtype = selection.round_of(first)
        if dtype > self._dtype_of_round:
            self._dtype_of_round = dtype
            for runner in self._runners:
                runner.restart()

    def _work(self, runner: Runner, groups: queue.SimpleQueue[list[Job]]) -> None:
        while True:
            try:
                group = groups.get_nowait()
            except queue.Empty:
                return
            for job in group:
                case = job.case
                if case.always or self._may_reach_device(job):
                    self._examine(runner, job)
                with self._lock:
                    self._done += 1
                    if self._progress:
                        self._progress(self._done, self._total, case.ops[0])

    def _may_reach_device(self, job: Job) -> bool:
        case = job.case
        if case.function and case.reaches:
            return any(self._device.has(op, job.dtype) for op in case.reaches)
        return (case.ops, job.dtype) not in self._absent

    def _examine(self, runner: Runner, job: Job) -> None:
        case = job.case
        finding = self._attempt(runner, job)
        if finding is None:
            self.skipped.append(job.name)
            return
        if finding.pair is not None:
            self._record_failure(finding.pair, case.ops)
        if not case.composite:
            self._examined.add(case.ops[0])
        if finding.result.failed:
            blamed = self._blame(runner, finding)
            if blamed == case.ops and not (case.composite or case.is_pair):
                self._look_for_late_onset(runner, finding)
            self._record_failure(finding, blamed)
            return
        self.findings.append(finding)
        alone = not case.composite and finding.result.status != "pass"
        if alone and not self._device.has(case.ops[0], job.dtype):
            self._absent.add((case.ops, job.dtype))

    def _attempt(self, runner: Runner, job: Job, confirm: bool = True) -> Finding | None:
        banned, case = tuple(self._banned), job.case
        for ops in banned:
            fuses = len(ops) == 1 or not case.exposed
            if (fuses and selection.contains(case.ops, ops)) or case.setup_ops.issuperset(ops):
                return None
        return runner.run(job, banned, confirm=confirm)

    def _record_failure(self, finding: Finding, blamed: Ops) -> None:
        finding.blamed = blamed
        with self._lock:
            if self._on_culprit and blamed not in self._wrong:
                self._on_culprit(finding)
            self._wrong[blamed] = [*self._wrong.get(blamed, ()), finding]
            self.findings.append(finding)
        if finding.confirmed and not finding.job.case.is_pair:
            self._banned.add(blamed)

    def _blame(self, runner: Runner, finding: Finding) -> Ops:
        job, case = finding.job, finding.job.case
        if case.is_pair and case.function:
            return case.ops
        for ops in sorted(self._wrong.copy(), key=len):
            is_alike = any(f.result.status == finding.result.status for f in self._wrong[ops])
            is_inside = len(ops) > 1 and selection.contains(case.ops, ops)
            if is_inside and is_alike and job.mode == "graph":
                return ops
        is_chain = len(case.ops) > 1 and case.function is None
        if is_chain and job.mode == "graph" and self._is_due_to_fusion(runner, finding):
            return case.ops

        involved = {*finding.result.device_ops, *finding.graph_ops, *case.setup_ops}
        involved = involved.union(case.ops) if case.composite else involved.difference(case.ops)
        if case.function and self._passed(case.name.removesuffix("/gradient"), job):
            involved -= set(recurrent.FORWARD_OPS)  # Their faults in other cases explain nothing.
        known = [ops for ops in sorted(self._wrong.copy()) if self._lies_in(ops, involved, job)]
        # An op that is only wrong after a like call, such as Fill, is no cause of other faults.
        known = [ops for ops in known if not all(f.job.case.is_pair for f in self._wrong[ops])]
        for ops in known:
            if any(_could_explain(earlier, finding) for earlier in self._wrong[ops]):
                return ops
        for part in self._parts(runner, job, sorted(involved - self._examined)):
            if part.case.is_pair:
                continue
            found = self._attempt(runner, part, confirm=not finding.confirmed)
            if found is not None and found.result.failed:
                self._look_for_late_onset(runner, found)
                self._record_failure(found, part.case.ops)
                return part.case.ops
        if known:
            return known[0]
        if len(case.ops) > 1 or not case.composite:
            return case.ops
        inseparable = [op for op in _INSEPARABLE if op in involved - set(case.ops)]
        if inseparable or not case.gradient:
            return tuple(inseparable[:1]) or case.ops
        return (*case.ops, *sorted(op for op in involved - set(case.ops) if op[0] != "_"))

    def _passed(self, name: str, like: Job) -> bool:
        wanted = replace(like, case=replace(like.case, name=name)).name
        return any(f.job.name == wanted and f.result.status == "pass" for f in self.findings)

    def _lies_in(self, culprit: Ops, involved: set[str], job: Job) -> bool:
        if len(culprit) == 1 or job.case.function is None:
            return len(culprit) == 1 and culprit[0] in involved
        # What a function's graph holds is not declared: look for the ops, or their fused kernel.
        kernels = {op for op in self._wrong[culprit][0].result.device_ops if op[0] == "_"}
        return involved.issuperset(culprit) or not kernels.isdisjoint(involved)

    def _is_due_to_fusion(self, runner: Runner, fused: Finding) -> bool:
        """Whether the chain is right, or clearly less wrong, when it cannot be fused."""
        case = fused.job.case
        apart = replace(case, name=f"{case.name}/unfused", seed_name=case.name, exposed=True)
        found = self._attempt(runner, replace(fused.job, case=apart), not fused.confirmed)
        if found is None or found.result.status not in ("pass", "cpu", "mismatch"):
            return False
        if not found.result.failed or fused.result.status != "mismatch":
            return True
        larger = (fused.result.excess or 0) > _CLEARLY_WORSE * (found.result.excess or 0)
        return larger or fused.wrong > _CLEARLY_WORSE * (found.wrong + 1)

    def _parts(self, runner: Runner, job: Job, unexamined: list[str]) -> Iterable[Job]:
        """Jobs of one op each, any of which would explain this job's failure."""
        for op in unexamined:
            self._examined.add(op)
            for case in all_cases():
                fits = job.dtype in case.dtypes and job.mode in case.modes
                if case.ops == (op,) and fits and not case.composite:
                    yield replace(job, case=case)
        if job.case.composite:
            yield from runner.take_apart(job)

    def _look_for_late_onset(self, runner: Runner, failure: Finding) -> None:
        """If what passed before fails now, the op goes wrong with the number of its calls."""
        case = failure.job.case
        repeatable = case.holders == {"tensor"} and not case.distribution
        if case.ops in self._wrong or failure.result.status != "mismatch" or not repeatable:
            return
        passed = (f for f in self.findings if f.job.case.ops == case.ops and not f.result.failed)
        first = next(passed, None)
        if first is not None:
            name = f"{case.ops[0]}/many calls"
            long = replace(first.job.case, name=name, repeats=MANY_CALLS)
            long = replace(long, seed_name=first.job.case.name)
            once = self._attempt(runner, replace(first.job, case=replace(long, repeats=1)))
            if once is not None and once.result.failed:
                late = replace(once, job=replace(once.job, case=long), call=MANY_CALLS, late=True)
                self._record_failure(late, case.ops)


def _could_explain(earlier: Finding, later: Finding) -> bool:
    same = (earlier.job.dtype, earlier.result.status) == (later.job.dtype, later.result.status)
    return same and (earlier.result.size <= LARGE or later.result.size > LARGE)
