"""Runs the measurements, in one child process for each device, taking turns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfmetal_compat._process import workers
from tfmetal_compat.bench import advice
from tfmetal_compat.bench.results import CPU, TASKS, Benchmark, Row
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.install import environment
from tfmetal_compat.models.source import Source

DEFAULT_BATCH_SIZES = (8, 32, 128)
_CHILD = "tfmetal_compat.bench.child"
_LONGEST_DEFAULT_STEP = 10.0  # Seconds. A default batch size that would take longer is left out.
_TIME_LIMIT = 900.0


class _Device:
    def __init__(self, worker: workers.Worker, source: Source, on_gpu: bool) -> None:
        self._worker, self._start_arguments = worker, (source, on_gpu)

    def start(self) -> Any:
        outcome = self._worker.call(f"{_CHILD}:start", *self._start_arguments, timeout=_TIME_LIMIT)
        if not outcome.ok:
            raise outcome.error or UnavailableError(f"The model did not start: {outcome.message}")
        return outcome.value

    def measure(self, row: Row, seconds: float) -> workers.Outcome:
        if not self._worker.running:  # At first, or after a crash.
            self.start()
        arguments = (row.task, row.batch_size, seconds)
        return self._worker.call(f"{_CHILD}:measure", *arguments, timeout=_TIME_LIMIT + seconds)


def run(
    source: Source,
    env: Mapping[str, str],
    batch_sizes: Sequence[int] | None,
    seconds: float,
    progress: Callable[[str], None],
) -> Benchmark:
    source.check_files()
    environment.tensorflow_folder()
    with workers.Worker(env) as first, workers.Worker(env) as second:
        gpu, cpu = _Device(first, source, on_gpu=True), _Device(second, source, on_gpu=False)
        benchmark, fixed = gpu.start()
        sizes = sorted(set(batch_sizes or ([fixed] if fixed else DEFAULT_BATCH_SIZES)))
        slowest = 0.0  # Seconds for each sample.
        for size in sizes:
            if not batch_sizes and slowest * size > _LONGEST_DEFAULT_STEP:
                benchmark.notes.append(f"Batch size {size} is left out as slow; see --batch-sizes.")
                continue
            rows = [Row(task, size) for task in TASKS]
            for row in rows:
                for name, device in ((benchmark.device, gpu), (CPU, cpu)):
                    progress(f"{row.task}, batch size {size}, {name}")
                    _record(benchmark, row, name, device.measure(row, seconds))
            benchmark.results += [row for row in rows if row.timings or row.errors]
            medians = [timing.median for row in rows for timing in row.timings.values()]
            slowest = max(medians, default=0) / size
    benchmark.results.sort(key=lambda row: TASKS.index(row.task))
    benchmark.advice = advice.advise(benchmark)
    return benchmark  # type: ignore[no-any-return]


def _record(benchmark: Benchmark, row: Row, device: str, outcome: workers.Outcome) -> None:
    if outcome.error:
        raise outcome.error
    if not outcome.ok:
        row.errors[device] = outcome.message
    elif outcome.value:
        row.timings[device], fallbacks = outcome.value
        known = {fallback.op for fallback in benchmark.fallbacks}
        if device != CPU:
            benchmark.fallbacks += [found for found in fallbacks if found.op not in known]
