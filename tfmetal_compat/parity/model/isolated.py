"""Checks a model in a child process, so that an op that aborts or hangs is only a finding.

If the child dies or falls silent on the GPU, the check starts again, knowing what not to run.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from tfmetal_compat._process import child, environments, workers
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.install import environment
from tfmetal_compat.models.source import Source
from tfmetal_compat.parity.model.results import ModelReport
from tfmetal_compat.parity.model.watch import Crash, Event, Key, Progress, Running, Watch

DEFAULT_TIMEOUT = 30.0
_MOST_STARTS = 12


def check(
    source: Source,
    env: Mapping[str, str],
    *,
    steps: int,
    with_fixes: bool,
    timeout: float,
    progress: Callable[[int, int, str], None],
) -> ModelReport:
    source.check_files()
    environment.tensorflow_folder()
    env = environments.for_child(env, fixes=with_fixes)
    crashes: dict[Key, Crash] = {}
    start = time.monotonic()

    def follow(event: Event) -> workers.TimeLimit:
        if isinstance(event, Progress):
            progress(*event)
        on_gpu = isinstance(event, Running) and event.key
        return workers.TimeLimit(timeout * event.patience if on_gpu else None)  # type: ignore[union-attr]

    for _ in range(_MOST_STARTS):
        progress(0, 1, "loading the model")
        with workers.Worker(env) as worker:
            call = f"{__name__}:_check_in_child", source, steps, with_fixes, crashes
            outcome = worker.call(*call, timeout=None, on_event=follow)
        if outcome.ok:
            outcome.value.seconds = time.monotonic() - start
            return outcome.value
        last = outcome.last_event
        if outcome.status == "error" or not (isinstance(last, Running) and last.key):
            raise outcome.error or UnavailableError(f"The check failed: {outcome.message}")
        crashes[last.key] = outcome.status, outcome.message
    names = "; ".join(" + ".join(key) for key in crashes)
    raise UnavailableError(f"The check gave up: the GPU crashed or hung in each of {names}.")


def _check_in_child(
    source: Source, steps: int, with_fixes: bool, crashes: Mapping[Key, Crash]
) -> ModelReport:
    from tfmetal_compat.parity.model import check

    return check.run(source, steps, with_fixes, Watch(crashes, child.emit))
