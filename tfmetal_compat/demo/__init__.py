"""Trains the reported failures in two child processes, one without the fixes and one with."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tfmetal_compat._process import environments, workers
from tfmetal_compat.demo.results import Attempt
from tfmetal_compat.install import environment

_TIME_LIMIT = 300
_JOBS = f"{__name__}.jobs"

# Function in jobs.py -> its title.
TITLES = {
    "sine_fit": "Sine fit with ReLU",
    "adamw": "AdamW",
    "unet3d": "Channels-first 3-D U-Net",
    "xla_step": "XLA training step",
}


@dataclass(frozen=True)
class Comparison:
    job: str
    without: Attempt
    with_import: Attempt


def has_metal_device(env: Mapping[str, str]) -> bool:
    if not environment.plugin_libraries():
        return False
    outcome = workers.call(
        "tfmetal_compat.graph.devices:has_metal", timeout=_TIME_LIMIT, env=_raw(env)
    )
    return bool(outcome.value)


def compare(env: Mapping[str, str]) -> Iterator[Comparison]:
    """Yields each job's two attempts as soon as both are done."""
    with contextlib.ExitStack() as stack:
        pair = [stack.enter_context(workers.Worker(each)) for each in (_raw(env), env)]
        pool = stack.enter_context(ThreadPoolExecutor(len(pair)))
        for worker in pair:
            stack.callback(worker.kill)  # First of all, or Ctrl-C would wait for the pool.
        for job in TITLES:
            yield Comparison(job, *pool.map(_attempt, pair, [job] * len(pair)))


def _raw(env: Mapping[str, str]) -> dict[str, str]:
    return environments.for_child(env, fixes=False)


def _attempt(worker: workers.Worker, job: str) -> Attempt:
    outcome = worker.call(f"{_JOBS}:attempt", job, timeout=_TIME_LIMIT)
    return outcome.value if outcome.ok else Attempt("fails", outcome.message)
