"""The advice and the table that a real GPU's timings would give."""

import io

from rich.console import Console

from tfmetal_compat.bench import advice
from tfmetal_compat.bench.results import Benchmark, Row, Timing
from tfmetal_compat.parity.model.results import Fallback
from tfmetal_compat.report import bench_terminal


def row(task, size, cpu, gpu, spread=0.02):
    times = {"cpu": cpu, "gpu": gpu}
    timings = {name: Timing(t, t * (1 - spread), t * (1 + spread), 9) for name, t in times.items()}
    return Row(task, size, timings)


def benchmark(*rows, **more):
    return Benchmark("model", {}, simulated=False, with_fixes=True, results=list(rows), **more)


def test_the_winner_can_change_with_the_batch_size():
    rows = [row("train", 8, 1, 3), row("train", 32, 4, 2), row("train", 128, 16, 4)]
    gpu, cpu, how = advice.advise(benchmark(*rows))
    assert gpu == "Train on the GPU at batch sizes 32 and 128: it is 2.0 to 4.0 times as fast."
    assert cpu == "Train on the CPU at batch size 8: it is 3.0 times as fast."
    assert "run --cpu" in how


def test_a_small_or_uncertain_lead_is_none():
    rows = [row("predict", 8, 1.05, 1), row("predict", 32, 1.5, 1, spread=0.3)]
    expected = "Predict on either at batch sizes 8 and 32: neither is clearly faster."
    assert advice.advise(benchmark(*rows)) == [expected]


def test_the_table_shows_spread_failures_and_copies():
    failed = Row("train", 128, {"cpu": Timing(2, 1, 3, 5)}, {"gpu": "out of memory"})
    found = benchmark(row("train", 8, 0.01, 0.005), failed, fallbacks=[Fallback("Elu", 2, ["[b]"])])
    found.advice = advice.advise(found)
    stream = io.StringIO()
    bench_terminal.show(found, Console(file=stream, width=100, markup=False))
    for part in (
        "10 (9.8 to 10.2)",
        "2.00x",
        "out of memory",
        "Elu (2) in [b]",
        "GPU fails to train",
    ):
        assert part in stream.getvalue()
