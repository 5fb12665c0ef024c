"""Turns timings into plain advice."""

from __future__ import annotations

from tfmetal_compat.bench.results import CPU, GPU, TASKS, Benchmark, Row
from tfmetal_compat.parity.model.results import listed

_CLEAR = 1.1  # A smaller ratio is no reason to change anything.
_VERBS = {"train": "Train", "predict": "Predict"}
_SIMULATED = (
    "No advice: this device is a simulator that runs on the CPU, so its timings say nothing about "
    "a GPU. Run this command on your Mac."
)
_HIDE_THE_GPU = (
    'To use the CPU, call tf.config.set_visible_devices([], "GPU") before you build the model.'
)


def advise(benchmark: Benchmark) -> list[str]:
    if benchmark.simulated:
        return [_SIMULATED]
    lines = []
    for task in TASKS:
        rows = [row for row in benchmark.results if row.task == task]
        for winner in (GPU, CPU, None):
            if chosen := [row for row in rows if row.speedup and _winner(row) == winner]:
                lines.append(_sentence(task, winner, chosen))
        if failed := [row for row in rows if GPU in row.errors]:
            lines.append(f"The GPU fails to {task} at {_sizes(failed)}.")
    if any(row.speedup and _winner(row) == CPU for row in benchmark.results):
        lines.append(_HIDE_THE_GPU)
    if benchmark.fallbacks:
        ops = listed([fallback.op for fallback in benchmark.fallbacks[:3]])
        lines.append(f"The GPU waits for copies at {ops}; layers without them may run faster.")
    return lines


def _winner(row: Row) -> str | None:
    """A device wins if it is clearly faster and the middle halves of the runs do not overlap."""
    fast, slow = sorted((CPU, GPU), key=lambda device: row.timings[device].median)
    ahead, behind = row.timings[fast], row.timings[slow]
    return fast if behind.median >= _CLEAR * ahead.median and ahead.high < behind.low else None


def _sentence(task: str, winner: str | None, rows: list[Row]) -> str:
    if winner is None:
        return f"{_VERBS[task]} on either at {_sizes(rows)}: neither is clearly faster."
    ratios = sorted(max(row.speedup, 1 / row.speedup) for row in rows if row.speedup)
    times = " to ".join(dict.fromkeys(f"{ratio:.1f}" for ratio in (ratios[0], ratios[-1])))
    return f"{_VERBS[task]} on the {winner.upper()} at {_sizes(rows)}: it is {times} times as fast."


def _sizes(rows: list[Row]) -> str:
    return f"batch size{'s' * (len(rows) > 1)} {listed([str(row.batch_size) for row in rows])}"
