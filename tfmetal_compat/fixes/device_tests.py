"""Proves a route on the user's own device, once, in a child process, and remembers the verdict.

    test = DeviceTest("conv3d-float32", "package.module:checks", ("float32",), "testing this, once")
    if test.verdict().passed("Conv3D"): ...

The function yields `device_checks.Check`s. Nothing here loads TensorFlow.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from tfmetal_compat._core import cache, notices, settings
from tfmetal_compat._core.version import __version__
from tfmetal_compat._process import child, environments, workers
from tfmetal_compat.errors import one_line
from tfmetal_compat.install import environment

FORMAT = 2
CHECK_SECONDS = 45
# Trouble may pass, so a verdict that it spoilt expires. The wait grows with each such verdict in
# a row, so that a device that is really broken is not tested at every start.
RETRY_SECONDS = (0, 60, 3600, 86_400, 7 * 86_400)
_AT_ONCE, _SOON, _TOMORROW = 0, 1, 3
_MOST_CRASHES = 3
_IN_TEST = "_TFMETAL_COMPAT_IN_DEVICE_TEST"
_CHILD = "tfmetal_compat.fixes.device_checks"
# The simulator's trace is of the user's work, and XLA would fail a check whose route is right.
_NOT_INHERITED = ("TFMETAL_COMPAT_SIM_TRACE", "TF_XLA_FLAGS", "TF_FUNCTION_JIT_COMPILE_DEFAULT")
# Memory ran out, someone ended the child, or Metal dropped its work: no route is to blame.
_PASSING_TROUBLE = re.compile("SIGKILL|SIGTERM|SIGINT|Exhausted|MemoryError|command buffer exited")
_LAST_WORDS = re.compile("^.*(METAL device:|failed assertion|uncaught exception).*$", re.MULTILINE)


class Progress(NamedTuple):
    """What the child says before each check, and again after it."""

    name: str
    done: bool = False
    problem: str = ""
    seconds: float | None = None


@dataclass
class Verdict:
    right: list[str] = field(default_factory=list)
    wrong: dict[str, str] = field(default_factory=dict)  # How, by the check's name.
    failure: str = ""  # Why the test did not get to its end.
    seconds: dict[str, float] = field(default_factory=dict)

    def passed(self, name: str) -> bool:
        return name in self.right

    def problem(self, name: str) -> str:
        return self.wrong.get(name) or f"not tested: {self.failure or 'no check covers it'}"


_verdicts: dict[str, Verdict] = {}  # By path.


@dataclass(frozen=True)
class DeviceTest:
    name: str
    checks: str  # As "module:function".
    arguments: tuple[object, ...]
    notice: str
    from_format_1: Callable[[Mapping[str, object]], Verdict | None] = lambda stored: None

    def known(self) -> Verdict | None:
        """The verdict, if it can be had without a test."""
        path = self._path()
        if path not in _verdicts and (stored := self._stored(path)):
            _verdicts[path] = stored
        return _verdicts.get(path)

    def verdict(self) -> Verdict:
        """Runs the test unless some process has done so."""
        if known := self.known():
            return known
        if os.environ.get(_IN_TEST):
            return Verdict(failure="another device test is running")
        path = self._path()
        with child.untimed(), cache.lock(path.replace("/", "-")):
            if self.known() is None:
                notices.inform(self.notice)
                run = _Run(self)
                _verdicts[path] = run.verdict()
                _write(path, _verdicts[path], run.retry)
        return _verdicts[path]

    def _path(self) -> str:
        return f"{_folder()}/{self.name}.json"

    def _stored(self, path: str) -> Verdict | None:
        record = cache.read_json(path) or {}
        stored, expires = record.get("verdict"), record.get("expires")
        if not isinstance(stored, dict) or _has_expired(expires):
            return None
        if record.get("format") == 1:
            verdict = self.from_format_1(stored)
            if verdict is not None:
                _write(path, verdict, _TOMORROW if verdict.wrong else None)
            return verdict
        is_current = record.get("format") == FORMAT and record.get("build") == _build()
        kinds = {name: type(value) for name, value in asdict(Verdict()).items()}
        is_whole = {name: type(value) for name, value in stored.items()} == kinds
        return Verdict(**stored) if is_current and is_whole else None


def forget() -> None:
    """Makes every test run again at its next use, in any process."""
    _verdicts.clear()
    for path in (cache.root() / _folder()).glob("*.json"):
        path.unlink(missing_ok=True)


class _Run:
    """A check that kills the child is wrong, and the next child goes on without it."""

    def __init__(self, test: DeviceTest) -> None:
        self._test = test
        self._verdict = Verdict()
        self._passes: list[str] = []
        self.retry: int | None = None  # The first of RETRY_SECONDS that applies.

    def verdict(self) -> Verdict:
        env = {**environments.for_child(fixes=False), _IN_TEST: "1", settings.TURN_OFF_PASS: "1"}
        env = {name: value for name, value in env.items() if name not in _NOT_INHERITED}
        with workers.Worker(env, workers.Startup(f"{_CHILD}:start")) as worker:
            for _ in range(_MOST_CRASHES):
                if self._ends(worker):
                    break
            else:
                self._verdict.failure = f"the test crashed {_MOST_CRASHES} times"
        wrong = self._verdict.wrong
        if not self._verdict.failure:
            self._verdict.right = [
                name for name in dict.fromkeys(self._passes) if name not in wrong
            ]
        if wrong or self._verdict.failure:
            self._expire(_TOMORROW)
        return self._verdict

    def _ends(self, worker: workers.Worker) -> bool:
        test, wrong = self._test, self._verdict.wrong
        call = f"{_CHILD}:run", test.checks, test.arguments, list(wrong)
        outcome = worker.call(*call, timeout=CHECK_SECONDS, on_event=self._note)
        words = _LAST_WORDS.search(outcome.output)
        cause = one_line(outcome.message + (f" ({words[0]})" if words else ""))
        trouble = _PASSING_TROUBLE.search(" ".join([cause, outcome.output, *wrong.values()]))
        if trouble or not outcome.started:
            self._verdict.failure = cause or f"Metal was in trouble ({trouble and trouble[0]})"
            wrong.clear()
            self._expire(_AT_ONCE)
            return True
        if outcome.ok:
            return True
        if outcome.status == "timeout":
            self._expire(_SOON)
        last = outcome.last_event
        if outcome.status == "error" or not isinstance(last, Progress) or last.done:
            self._verdict.failure = cause
            return True
        wrong[last.name] = cause
        return False

    def _note(self, progress: Progress) -> None:
        if progress.problem:
            self._verdict.wrong.setdefault(progress.name, progress.problem)
        elif progress.seconds is not None:
            self._verdict.seconds[progress.name] = progress.seconds
        elif progress.done:
            self._passes.append(progress.name)

    def _expire(self, retry: int) -> None:
        self.retry = retry if self.retry is None else min(retry, self.retry)


_folders: dict[str, str] = {}


def _folder() -> str:
    """Rules ask at every op, and only these variables can change the answer within a process."""
    key = repr([os.environ.get(name) for name in (settings.SIMULATED_FAULTS, settings.CACHE)])
    if key not in _folders:
        _verdicts.clear()
        _folders.clear()
        _folders[key] = f"verdicts/{environment.fingerprint()}"
    return _folders[key]


def _build() -> str:
    return f"{__version__} {environment.tensorflow_build()}"


def _has_expired(expires: object) -> bool:
    return expires is not None and not (isinstance(expires, float) and time.time() < expires)


def _write(path: str, verdict: Verdict, retry: int | None) -> None:
    record = {"format": FORMAT, "build": _build(), "verdict": asdict(verdict), "expires": None}
    if retry is not None:
        earlier = (cache.read_json(path) or {}).get("retries")
        retries = max(earlier + 1, 0) if isinstance(earlier, int) else 0
        wait = RETRY_SECONDS[min(retry + retries, len(RETRY_SECONDS) - 1)]
        record.update(retries=retries, expires=time.time() + wait)
    cache.write_json(path, record)
