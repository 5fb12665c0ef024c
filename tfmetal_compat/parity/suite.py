"""The op suite: every op of the device against the CPU."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping

from tfmetal_compat import environment, settings
from tfmetal_compat.errors import InputError
from tfmetal_compat.parity import culprits, selection
from tfmetal_compat.parity.cure import CureCheck
from tfmetal_compat.parity.examiner import DEFAULT_TIMEOUT, Examiner
from tfmetal_compat.parity.investigation import Investigation, Progress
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

    began = time.monotonic()
    count = 1 if quick or len(cases) < _CASES_FOR_TWO_PROCESSES else _PROCESSES
    with contextlib.ExitStack() as children:
        examiners = [Examiner(env, with_fixes=with_fixes, timeout=timeout) for _ in range(count)]
        for examiner in examiners:
            children.enter_context(examiner.worker)
        cure = CureCheck(Examiner(env, with_fixes=True, timeout=timeout))
        children.callback(cure.close)
        # With a core to spare, the fixes are tried alongside.
        alongside = count == 1 and not with_fixes
        if alongside and quick and not names:
            cure.warm_up()
        device = examiners[0].start()
        jobs = selection.jobs_for(cases, device, quick=quick, with_fixes=with_fixes, seed=seed)
        investigation = Investigation(
            examiners, device, progress, cure.begin if alongside else None
        )
        subject = ", ".join(names) or ("quick op suite" if quick else "op suite")
        report = Report([], [], device.environment, subject, with_fixes, seed=seed)
        with _noting_interruption(report):
            investigation.run(jobs)
        for examiner in examiners:
            examiner.worker.close()

        order = {job.name: position for position, job in enumerate(jobs)}
        findings = sorted(investigation.findings, key=lambda f: order.get(f.job.name, len(order)))
        report.results = [finding.result for finding in findings]
        report.skipped = sorted(investigation.skipped)
        report.culprits = culprits.culprits_of(findings, with_fixes)
        if not (names or quick or report.interrupted):
            report.uncovered = selection.uncovered(device, report.results)
        with _noting_interruption(report):
            for culprit, failures in zip(report.culprits, culprits.evidence(findings).values()):
                if with_fixes or report.interrupted:
                    break
                if progress:
                    progress(len(jobs), len(jobs), f"trying the import on {culprit.name}")
                culprit.cured = cure.cures(failures)
    report.seconds = round(time.monotonic() - began, 1)
    return report


@contextlib.contextmanager
def _noting_interruption(report: Report) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        report.interrupted = True
