"""One child process that runs jobs. An abort or a hang there becomes a finding here."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tfmetal_compat._core import settings
from tfmetal_compat._process import workers
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.parity.jobs import Device, Finding, Job

DEFAULT_TIMEOUT = 20.0
_START_TIMEOUT = 300.0  # A first import, or the fixes' first build, on a busy machine.
_CHILD = "tfmetal_compat.parity.ops.child"
# The cases are small, and idle threads spin.
_ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_SETTLE_ACTIVATIONS = "tfmetal_compat.fixes.activations.ladder:settle"


class Stopped(Exception):
    """The examiner was told to stop."""


class Examiner:
    def __init__(
        self, env: Mapping[str, str], *, with_fixes: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        variables = {**_ONE_THREAD, **env, settings.MODE: "auto" if with_fixes else "off"}
        variables.pop("TF_CONFIG", None)
        self.worker = workers.Worker(variables)
        self._timeout = timeout
        self._device: Device | None = None
        self._stopped = False

    def start(self) -> Device:
        """Starts the child, unless it is running."""
        if self._device is None or not self.worker.running:
            outcome = self._call(f"{_CHILD}:start", timeout=_START_TIMEOUT)
            if not outcome.ok:
                raise outcome.error or UnavailableError(
                    f"TensorFlow does not start: {outcome.message}. "
                    "`tfmetal-compat doctor` says why."
                )
            self._device = outcome.value
        return self._device

    def settle_activations(self) -> None:
        """Makes the longest of the fixes' one-time trials ahead of need."""
        self.start()
        self._call(_SETTLE_ACTIVATIONS, timeout=_START_TIMEOUT)

    def run(
        self, job: Job, banned: Collection[tuple[str, ...]] = (), *, confirm: bool = True
    ) -> Finding | None:
        """None if the job holds something that is `banned`."""
        first = self._ask("run", job, banned, timeout=self._timeout)
        if first.status == "timeout" and _was_in_trial(first):
            first = self._ask("run", job, banned, timeout=_START_TIMEOUT)
        if first.ok:
            return first.value
        finding = Finding(job, job.result(first.status, message=_explain(first)))
        if first.status == "error" or not confirm:
            finding.confirmed = first.status != "error"
            return finding
        host = self._ask("prepare", job, timeout=3 * self._timeout)
        if not host.ok:
            message = f"the CPU gives no reference: {host.message}"
            return Finding(job, job.result("unsupported", message=message))
        finding.graph_ops = frozenset(host.value)
        second = self._ask("run", job, (), timeout=self._timeout)
        finding.confirmed = second.status in ("crash", "timeout")
        if second.ok and first.status == "timeout":  # The machine was only busy.
            return second.value
        if not finding.confirmed:
            finding.result.message += "; it did not recur in a fresh process"
        return finding

    def take_apart(self, job: Job) -> list[Job]:
        return self._ask("take_apart", job, timeout=3 * self._timeout).value or []

    def stop(self) -> None:
        """Ends the work in progress, from any thread."""
        self._stopped = True
        self.worker.kill()

    def _ask(self, function: str, *arguments: Any, timeout: float) -> workers.Outcome:
        self.start()
        return self._call(f"{_CHILD}:{function}", *arguments, timeout=timeout)

    def _call(self, function: str, *arguments: Any, timeout: float) -> workers.Outcome:
        if not self._stopped:
            outcome = self.worker.call(function, *arguments, timeout=timeout)
        if self._stopped:  # What a killed child returns is no finding.
            raise Stopped
        return outcome


def _was_in_trial(outcome: workers.Outcome) -> bool:
    return outcome.output.count(TRIAL_BEGINS) > outcome.output.count(TRIAL_ENDS)


def _explain(outcome: workers.Outcome) -> str:
    last_words = outcome.output.strip().splitlines()[-1:] if outcome.status == "crash" else []
    return ": ".join([outcome.message, *last_words])[:300]
