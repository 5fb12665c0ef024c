"""Whether the import cures a culprit: its failed jobs run again as a user's script would."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from tfmetal_compat.errors import CompatError
from tfmetal_compat.parity.jobs import Finding
from tfmetal_compat.parity.ops.runner import Runner

_MOST_JOBS = 16


class CureCheck:
    """Works in the background, one job at a time. Its runner has the fixes on."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._thread = ThreadPoolExecutor(1)
        self._runs: dict[str, Future[Any]] = {}

    def warm_up(self) -> None:
        self._runs[""] = self._thread.submit(self._runner.test_routes)

    def begin(self, failure: Finding) -> Future[Finding | None]:
        job = failure.job
        if job.name not in self._runs:
            self._runs[job.name] = self._thread.submit(self._runner.run, job, confirm=False)
        return self._runs[job.name]

    def cures(self, failures: Sequence[Finding]) -> bool | None:
        """Goes by a spread of the culprit's own failures. None if TensorFlow does not start."""
        own = [f for f in failures if f.job.case.ops == failures[0].job.case.ops]
        for failure in own[:: math.ceil(len(own) / _MOST_JOBS)]:
            try:
                found = self.begin(failure).result()
            except CompatError:
                return None
            if found is None or found.result.status not in ("pass", "cpu"):
                return False
        return True

    def close(self) -> None:
        self._runner.stop()
        while wait(self._runs.values(), timeout=0.1).not_done:
            self._runner.stop()  # A child may just have been starting.
        self._thread.shutdown()
        self._runner.worker.close()
