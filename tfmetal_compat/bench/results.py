"""What `bench` measured, as plain data."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from tfmetal_compat.parity.model.results import Fallback

SCHEMA = 1
_CLEAR = 1.1  # A smaller ratio is no reason to change anything.
TASKS = ("train", "predict")
# A simulator's timings go under its own name, never under the GPU's.
CPU, GPU, SIMULATOR = "cpu", "gpu", "simulator"
RAW, FIXED = "raw", "fixes"  # A script runs on the device in both ways.
WARM_UP_RUNS, FEWEST_RUNS, MOST_RUNS = 3, 5, 1000


@dataclass(frozen=True)
class Timing:
    """Seconds for one batch: the median, between the lower and the upper quartile."""

    median: float
    low: float
    high: float
    runs: int

    @classmethod
    def of(cls, times: Sequence[float]) -> Timing:
        sample = times if len(times) > 1 else [times[0], times[0]]
        low, median, high = statistics.quantiles(sample, method="inclusive")
        return cls(median, low, high, len(times))

    def beats(self, other: Timing) -> bool:
        """Whether it is clearly faster, and the middle halves of the runs do not overlap."""
        return other.median >= _CLEAR * self.median and self.high < other.low


@dataclass
class Row:
    task: str
    batch_size: int
    timings: dict[str, Timing] = field(default_factory=dict)  # By device.
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def speedup(self) -> float | None:
        """How many times as fast as the CPU the GPU is."""
        if CPU in self.timings and GPU in self.timings:
            return self.timings[CPU].median / self.timings[GPU].median
        return None


@dataclass
class Benchmark:
    subject: str
    environment: dict[str, Any]
    simulated: bool
    with_fixes: bool
    results: list[Row] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def device(self) -> str:
        return SIMULATOR if self.simulated else GPU

    def to_dict(self) -> dict[str, object]:
        rows = [{**asdict(row), "speedup": row.speedup} for row in self.results]
        return {"schema": SCHEMA, **asdict(self), "results": rows}


@dataclass
class Costs:
    """What one step of a script asks of the GPU, the largest first."""

    launches: dict[str, int]  # By op, outside loops.
    loops: dict[str, int]  # The launches of one turn, by loop.
    copies: dict[str, int]  # Between the devices, by the op on the CPU.


@dataclass
class ScriptBenchmark:
    subject: str
    environment: dict[str, object]
    simulated: bool
    timings: dict[str, Timing] = field(default_factory=dict)  # By CPU, RAW and FIXED.
    errors: dict[str, str] = field(default_factory=dict)
    costs: dict[str, Costs] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, object]:
        return {"schema": SCHEMA, **asdict(self)}
