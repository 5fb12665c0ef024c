"""Turns timings into plain advice."""

from __future__ import annotations

from tfmetal_compat.bench.results import (
    CPU,
    FIXED,
    GPU,
    RAW,
    TASKS,
    Benchmark,
    Row,
    ScriptBenchmark,
)
from tfmetal_compat.parity.model.results import listed

_VERBS = {"train": "Train", "predict": "Predict"}
_SIMULATED = (
    "No advice: this device is a simulator that runs on the CPU, so its timings say nothing about "
    "a GPU. Run this command on your Mac."
)
_HIDE_THE_GPU = "To use the CPU, start your script with `tfmetal-compat run --cpu SCRIPT`."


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


def advise_script(benchmark: ScriptBenchmark, script: str) -> list[str]:
    """The raw GPU is never advised: its results may be wrong."""
    commands = {CPU: f"tfmetal-compat run --cpu {script}", FIXED: f"tfmetal-compat run {script}"}
    if benchmark.simulated:
        return [f"{_SIMULATED} It then chooses between:", *(f"  {c}" for c in commands.values())]
    cpu, gpu, raw = map(benchmark.timings.get, (CPU, FIXED, RAW))
    if cpu is None and gpu is None:
        return []
    if gpu is None or cpu is None:
        choice, reason = CPU if gpu is None else FIXED, "the script did not run on the other"
    elif cpu.beats(gpu):
        choice, reason = CPU, f"it is {gpu.median / cpu.median:.1f} times as fast"
    elif gpu.beats(cpu):
        choice, reason = FIXED, f"it is {cpu.median / gpu.median:.1f} times as fast"
    else:
        choice, reason = CPU, "the GPU is not clearly faster"
    device = "the CPU" if choice == CPU else "the GPU with the fixes"
    lines = [f"Use {device}: {reason}.", f"  {commands[choice]}"]
    if raw and gpu and raw.beats(gpu):
        lines.append(f"The raw GPU may be wrong: see `tfmetal-compat parity-check {script}`.")
    return lines


def _winner(row: Row) -> str | None:
    fast, slow = sorted((CPU, GPU), key=lambda device: row.timings[device].median)
    return fast if row.timings[fast].beats(row.timings[slow]) else None


def _sentence(task: str, winner: str | None, rows: list[Row]) -> str:
    if winner is None:
        return f"{_VERBS[task]} on either at {_sizes(rows)}: neither is clearly faster."
    ratios = sorted(max(row.speedup, 1 / row.speedup) for row in rows if row.speedup)
    times = " to ".join(dict.fromkeys(f"{ratio:.1f}" for ratio in (ratios[0], ratios[-1])))
    return f"{_VERBS[task]} on the {winner.upper()} at {_sizes(rows)}: it is {times} times as fast."


def _sizes(rows: list[Row]) -> str:
    return f"batch size{'s' * (len(rows) > 1)} {listed([str(row.batch_size) for row in rows])}"
