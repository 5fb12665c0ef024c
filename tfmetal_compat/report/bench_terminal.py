"""A benchmark on the terminal."""

from __future__ import annotations

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfmetal_compat.bench.results import CPU, FIXED, GPU, RAW, Benchmark, ScriptBenchmark, Timing
from tfmetal_compat.report.model_sections import fallback_lines
from tfmetal_compat.report.output import printable

_MOST_NAMES = 6
_NAMES = {CPU: "CPU", GPU: "GPU"}


def show(benchmark: Benchmark, console: Console) -> None:
    state = "with the fixes" if benchmark.with_fixes else "without the fixes"
    console.print(Text(printable(f"{benchmark.subject}, {state}"), "bold"))
    console.print("Milliseconds a batch: the median (and the quartiles)", style="dim")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Task")
    others = ["Simulator (no GPU)"] if benchmark.simulated else ["GPU", "GPU's speed"]
    for title in ["Batch", "CPU", *others]:
        table.add_column(title, justify="right")
    for row in benchmark.results:
        cells = [
            row.task,
            str(row.batch_size),
            *map(_cell, map(row.timings.get, (CPU, benchmark.device))),
        ]
        table.add_row(*cells, *([f"{row.speedup:.2f}x"] if row.speedup else []))
    console.print(table)
    errors = (
        f"{row.task} fails on the {_NAMES.get(device, device)}: {message}"
        for row in benchmark.results
        for device, message in row.errors.items()
    )
    for line in [*dict.fromkeys(errors), *benchmark.notes]:
        console.print(printable(line))
    if benchmark.fallbacks:
        console.print("Ops that force copies to the CPU", style="bold")
        for line in fallback_lines(benchmark.fallbacks):
            console.print(printable(f"  {line}"))
        console.print()
    for line in benchmark.advice:
        console.print(printable(line), style="bold")


def show_script(benchmark: ScriptBenchmark, console: Console) -> None:
    device = "Simulator (no GPU)" if benchmark.simulated else "GPU"
    names = {CPU: "CPU", RAW: f"{device}, raw", FIXED: f"{device}, with the fixes"}
    console.print(Text(printable(benchmark.subject), "bold"))
    console.print("Milliseconds a step: the median (and the quartiles)", style="dim")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Device")
    for title in ("Time", "Launches", "Copies"):
        table.add_column(title, justify="right")
    for key, name in names.items():
        costs = benchmark.costs.get(key)
        counts = (
            [f"{sum(each.values()):,}" for each in (costs.launches, costs.copies)] if costs else []
        )
        table.add_row(name, _cell(benchmark.timings.get(key)), *counts)
    console.print(table)
    for key, message in benchmark.errors.items():
        console.print(printable(f"{names[key]}: the script {message}"))
    if costs := benchmark.costs.get(FIXED) or benchmark.costs.get(RAW):
        for title, counts_by_name in (
            ("Most launches", costs.launches),
            ("Loops, which add these launches at each turn", costs.loops),
            ("Copies between CPU and GPU", costs.copies),
        ):
            largest = [f"{name} {count}" for name, count in counts_by_name.items()][:_MOST_NAMES]
            if largest:
                console.print(printable(f"{title}: {', '.join(largest)}"))
    console.print()
    for line in benchmark.advice:
        console.print(printable(line), style="bold", soft_wrap=True)


def _cell(timing: Timing | None) -> str:
    if timing is None:
        return "fails"
    median, low, high = (
        f"{1000 * seconds:.3g}" if seconds < 0.1 else f"{1000 * seconds:,.0f}"
        for seconds in (timing.median, timing.low, timing.high)
    )
    return f"{median} ({low} to {high})"
