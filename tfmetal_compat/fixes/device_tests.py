"""Questions that only the user's own device can answer, asked once and remembered.

def decide(trial):
    outcome = trial("package.module:check", timeout=60)  # In a child process, fixes off.
    return {"right": outcome.ok and outcome.value}

verdict = probes.verdict("name", decide, "testing this on the GPU, once")
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from tfmetal_compat._core import cache, notices, settings
from tfmetal_compat._process import workers
from tfmetal_compat.install import environment

FORMAT = 1
# A time-out may only mean a busy machine, so the verdict that follows from one lapses. The wait
# grows with each in a row, so that a device that really hangs is not tested at every start.
RETRY_SECONDS = (60, 3600, 86_400, 7 * 86_400)
_IN_TRIAL = "TFMETAL_COMPAT_IN_TRIAL"

Verdict = dict[str, Any]
_verdicts: dict[str, Verdict] = {}


class Trial:
    """Runs "module:function" in a fresh child process that sees the device raw."""

    def __init__(self) -> None:
        self.provisional = False  # Set it if the verdict may not hold for good.

    def __call__(self, function: str, *arguments: Any, timeout: float) -> workers.Outcome:
        with self.session() as call:
            return call(function, *arguments, timeout=timeout)

    @contextlib.contextmanager
    def session(self) -> Iterator[Callable[..., workers.Outcome]]:
        """Makes several calls in one child, which restarts after a crash."""
        env = {**os.environ, settings.MODE: "off", _IN_TRIAL: "1"}
        env.pop("TF_CONFIG", None)  # The child is no member of the user's cluster.
        with workers.Worker(env) as worker:

            def call(function: str, *arguments: Any, timeout: float) -> workers.Outcome:
                outcome = worker.call(function, *arguments, timeout=timeout)
                self.provisional |= outcome.status == "timeout"
                return outcome

            yield call


def known(name: str, is_valid: Callable[[Verdict], bool] = lambda verdict: True) -> Verdict | None:
    """The verdict, if one can be had without a test."""
    if name not in _verdicts:
        record = _read(name)
        stored, expires = record.get("verdict"), record.get("expires")
        fresh = expires is None or (isinstance(expires, float) and time.time() < expires)
        if isinstance(stored, dict) and fresh and is_valid(stored):
            _verdicts[name] = stored
    return _verdicts.get(name)


def verdict(
    name: str,
    decide: Callable[[Trial], Verdict],
    notice: str,
    is_valid: Callable[[Verdict], bool] = lambda verdict: True,
) -> Verdict | None:
    """The verdict for this environment; `decide` runs only if no process has found it yet.

    None inside a trial, which must not start another. `is_valid` rejects a damaged record.
    """
    found = known(name, is_valid)
    if found is not None or os.environ.get(_IN_TRIAL):
        return found
    with cache.lock(f"verdict-{name}-{environment.fingerprint()}"):
        if known(name, is_valid) is None:
            notices.inform(notice)
            trial = Trial()
            _verdicts[name] = decide(trial)
            _write(name, _verdicts[name], trial.provisional)
    return _verdicts[name]


def _path(name: str) -> str:
    return f"verdicts/{environment.fingerprint()}/{name}.json"


def _read(name: str) -> dict[str, Any]:
    record = cache.read_json(_path(name)) or {}
    return record if record.get("format") == FORMAT else {}


def _write(name: str, found: Verdict, provisional: bool) -> None:
    record: dict[str, Any] = {"format": FORMAT, "verdict": found, "expires": None}
    if provisional:
        earlier = _read(name).get("retries")
        retries = max(earlier + 1, 0) if isinstance(earlier, int) else 0
        wait = RETRY_SECONDS[min(retries, len(RETRY_SECONDS) - 1)]
        record.update(retries=retries, expires=time.time() + wait)
    cache.write_json(_path(name), record)
