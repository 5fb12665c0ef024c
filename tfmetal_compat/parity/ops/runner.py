"""One child process that runs jobs. An abort or a hang there becomes a finding here."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tfmetal_compat._process import environments, workers
from tfmetal_compat.errors import UnavailableError, one_line
from tfmetal_compat.parity.jobs import Device, Finding, Job

DEFAULT_TIMEOUT = 20.0
_START_TIMEOUT = 300.0  # A first import on a busy machine.
_REMEMBERED, _MOST_SUSPECTS = 500, 3
_CHILD = "tfmetal_compat.parity.ops.child"
# The cases are small, and idle threads spin.
_ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Stopped(Exception):
    """The runner was told to stop."""


class Runner:
    def __init__(
        self, env: Mapping[str, str], *, with_fixes: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        variables = environments.for_child({**_ONE_THREAD, **env}, fixes=with_fixes)
        startup = workers.Startup(f"{_CHILD}:start", timeout=_START_TIMEOUT)
        self.worker = workers.Worker(variables, startup)
        self._timeout = timeout
        self._stopped = False
        self._history: list[Job] = []  # What the running child has run.

    def start(self) -> Device:
        """Starts the child, unless it is running."""
        self._raise_if_stopped()
        outcome = self.worker.start()
        self._raise_if_stopped()
        if not outcome.ok:
            raise outcome.error or UnavailableError(
                f"TensorFlow does not start: {outcome.message}. `tfmetal-compat doctor` says why."
            )
        return outcome.value

    def test_routes(self) -> None:
        """Runs the longest of the fixes' device tests ahead of need."""
        self._ask("test_routes", timeout=_START_TIMEOUT)

    def run(
        self, job: Job, banned: Collection[tuple[str, ...]] = (), *, confirm: bool = True
    ) -> Finding | None:
        """None if the job holds something that is `banned`."""
        history = self._history if self.worker.running else []
        first = self._ask("run", job, banned, timeout=self._timeout)
        self._history = [*history[-_REMEMBERED:], job] if first.ok else []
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
        if not second.ok:
            return finding
        finding.after = next(
            (each for each in _suspects(history, job) if self._kills(each, job)), None
        )
        when = f"only after {finding.after.name}" if finding.after else "not in a fresh process"
        finding.result.message += f"; {when}"
        second.value.pair = finding  # What it computes alone counts too.
        return second.value

    def restart(self) -> None:
        self.worker.close()

    def _kills(self, earlier: Job, job: Job) -> bool:
        self.restart()
        outcomes = (self._ask("run", each, (), timeout=self._timeout) for each in (earlier, job))
        return [outcome.status for outcome in outcomes] == ["ok", "crash"]

    def take_apart(self, job: Job) -> list[Job]:
        return self._ask("take_apart", job, timeout=3 * self._timeout).value or []

    def stop(self) -> None:
        """Ends the work in progress, from any thread."""
        self._stopped = True
        self.worker.kill()

    def _ask(self, function: str, *arguments: object, timeout: float) -> workers.Outcome:
        self.start()
        outcome = self.worker.call(f"{_CHILD}:{function}", *arguments, timeout=timeout)
        self._raise_if_stopped()  # What a killed child returns is no finding.
        return outcome

    def _raise_if_stopped(self) -> None:
        if self._stopped:
            raise Stopped


def _suspects(history: list[Job], job: Job) -> list[Job]:
    """The earlier jobs that are most like this one, the latest first."""

    def likeness(other: Job) -> tuple[bool, bool, int]:
        shared = len(set(other.case.ops) & set(job.case.ops))
        return other.mode == job.mode, other.case.name == job.case.name, shared

    return sorted(history, key=likeness)[::-1][:_MOST_SUSPECTS]


def _explain(outcome: workers.Outcome) -> str:
    last_words = outcome.output.strip().splitlines()[-1:] if outcome.status == "crash" else []
    return one_line(": ".join([outcome.message, *last_words]))
