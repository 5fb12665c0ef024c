"""The op suite: every op of the device against the CPU."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tfmetal_compat._core import settings
from tfmetal_compat.errors import InputError
from tfmetal_compat.install import environment
from tfmetal_compat.parity.jobs import Job
from tfmetal_compat.parity.ops import culprits, selection
from tfmetal_compat.parity.ops.cure import CureCheck
from tfmetal_compat.parity.ops.investigation import Investigation, Progress
from tfmetal_compat.parity.ops.runner import DEFAULT_TIMEOUT, Runner
from tfmetal_compat.parity.results import Report

_PROCESSES = 2  # More would only queue for the one GPU.
_CASES_FOR_TWO_PROCESSES = 300


def check_ops(
    ops: Iterable[str] | str | None = None,
    *,
    quick: bool = False,
    with_fixes: bool = False,
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    env: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Checks these ops, or all, in child processes, and names the culprits.

    The device is checked raw, unless `with_fixes`. `timeout` is in seconds, for one case. `env`
    is the children's environment, such as `simulator.environment()`. `progress(done, total, op)`
    is called after each case. Ctrl-C returns the partial report, with `interrupted` set.

    Raises InputError for an unknown op, and UnavailableError where there is no GPU.
    """
    names = settings.split_names(ops) if isinstance(ops, str) else list(ops or ())
    cases = selection.cases_for(names)
    if quick and not any(case.quick for case in cases):
        quick = False
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    if not 0 < timeout < 1e6:
        raise InputError(f"The time limit must be a positive number of seconds, not {timeout!r}.")
    environment.tensorflow_folder()
    env = os.environ if env is None else env

    # The child describes itself, once it has started.
    facts = environment.describe(env)
    subject = ", ".join(names) or ("quick op suite" if quick else "op suite")
    report = Report(environment=facts, subject=subject, with_fixes=with_fixes, seed=seed)
    began = time.monotonic()
    count = 1 if quick or len(cases) < _CASES_FOR_TWO_PROCESSES else _PROCESSES
    runners = [Runner(env, with_fixes=with_fixes, timeout=timeout) for _ in range(count)]
    cure = CureCheck(Runner(env, with_fixes=True, timeout=timeout))
    alongside = count == 1 and not with_fixes  # With a core to spare, the fixes are tried early.
    with _noting_interruption(report), contextlib.closing(cure):
        if alongside and quick and not names:
            cure.warm_up()
        with contextlib.ExitStack() as children:
            for runner in runners:
                children.enter_context(runner.worker)
            device = runners[0].start()
            report.environment = device.environment
            jobs = selection.jobs_for(cases, device, quick=quick, with_fixes=with_fixes, seed=seed)
            search = Investigation(runners, device, progress, cure.begin if alongside else None)
            try:
                search.run(jobs)
            finally:
                _fill(report, search, jobs)
        if not (names or quick):
            report.uncovered = selection.uncovered(device, report.results)
        failures = culprits.evidence(search.findings)
        for culprit in () if with_fixes else report.culprits:
            if progress:
                progress(len(jobs), len(jobs), f"trying the import on {culprit.name}")
            culprit.cured = cure.cures(failures[culprit.ops])
        incurable = {c.ops[0] for c in report.culprits if len(c.ops) == 1 and not c.cured}
        for chain in report.culprits:  # One of its ops stays wrong, so the chain cannot tell.
            if not (with_fixes or chain.cured) and chain.ops[1:] and incurable & set(chain.ops):
                chain.cured = None
    report.seconds = round(time.monotonic() - began, 1)
    return report


def _fill(report: Report, search: Investigation, jobs: Sequence[Job]) -> None:
    order = {job.name: position for position, job in enumerate(jobs)}
    findings = sorted(search.findings, key=lambda found: order.get(found.job.name, len(order)))
    report.results = [finding.result for finding in findings]
    report.skipped = sorted(search.skipped)
    report.culprits = culprits.culprits_of(findings, report.with_fixes)


@contextlib.contextmanager
def _noting_interruption(report: Report) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        report.interrupted = True
