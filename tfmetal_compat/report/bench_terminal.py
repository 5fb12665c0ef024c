"""A benchmark on the terminal."""

from __future__ import annotations

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfmetal_compat.bench.results import CPU, GPU, Benchmark, Row
from tfmetal_compat.report.model_sections import fallback_lines
from tfmetal_compat.report.output import printable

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
        cells = [row.task, str(row.batch_size), _cell(row, CPU), _cell(row, benchmark.device)]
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


def _cell(row: Row, device: str) -> str:
    timing = row.timings.get(device)
    if timing is None:
        return "fails"
    median, low, high = (
        f"{1000 * seconds:.3g}" if seconds < 0.1 else f"{1000 * seconds:,.0f}"
        for seconds in (timing.median, timing.low, timing.high)
    )
    return f"{median} ({low} to {high})"
