"""What `bench` measured, as plain data."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from tfmetal_compat.parity.model.results import Fallback

SCHEMA = 1
TASKS = ("train", "predict")
# A simulator's timings go under its own name, never under the GPU's.
CPU, GPU, SIMULATOR = "cpu", "gpu", "simulator"


@dataclass(frozen=True)
class Timing:
    """Seconds for one batch: the median, between the lower and the upper quartile."""

    median: float
    low: float
    high: float
    runs: int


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

    def to_dict(self) -> dict[str, Any]:
        rows = [{**asdict(row), "speedup": row.speedup} for row in self.results]
        return {"schema": SCHEMA, **asdict(self), "results": rows}
