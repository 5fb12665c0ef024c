"""What a model check found, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfmetal_compat.errors import EXIT_NOTHING_CHECKED
from tfmetal_compat.models.layer_names import LOSS, OPTIMIZER
from tfmetal_compat.parity.results import Culprit, Report

CALL, PREDICT, FORWARD, BACKWARD, UPDATE = "call", "predict", "forward", "backward", "update"
GRAPH = "graph"  # Of a plain function, whose eager run is its CALL.
EAGER = "eager"  # Of a script's own ops.
PHASES = {
    GRAPH: "a graph",
    EAGER: "eager code",
    CALL: "a direct call",
    PREDICT: "predict",
    FORWARD: "the forward pass of training",
    BACKWARD: "the gradients",
    UPDATE: "the weight update",
}


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


@dataclass
class LayerCulprit(Culprit):
    """A layer whose own result is wrong, although its inputs were the CPU's."""

    path: str = ""
    layers: tuple[str, ...] = ()  # Every layer of the fused chain.
    phases: tuple[str, ...] = ()
    # In a script: the first call of that function or line that was seen wrong, and FILE:LINE.
    step: int | None = None
    source: str | None = None


@dataclass
class LayerError:
    """A layer's largest error over its allowance. Above 1 is wrong; None is not measured."""

    layer: str
    path: str
    forward: float | None = None
    backward: float | None = None


@dataclass
class Drift:
    """How far the devices are apart from end to end: |GPU - CPU| / |CPU| in the 2-norm."""

    quantity: str
    relative: float
    step: int | None = None


@dataclass
class Fallback:
    """A type of floating-point op that ran on the CPU."""

    op: str
    count: int
    layers: list[str]


@dataclass
class ClassChanges:
    """How many of one output's predictions name another class on the GPU."""

    output: str
    changed: int
    total: int


@dataclass(repr=False)
class ModelReport(Report):
    """A `Report` with one result for each layer and phase."""

    data: str = ""  # Where the inputs came from, and their shapes.
    layers: list[LayerError] = field(default_factory=list)
    drift: list[Drift] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    class_changes: list[ClassChanges] = field(default_factory=list)
    # The loss of inference on the user's labelled data: {"gpu": ..., "cpu": ...}.
    loss: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # What could not be compared, and why.
    weights: str = ""  # Whether the weights depend on a fault that was found.

    @property
    def exit_code(self) -> int:
        """A loss and an optimizer on the GPU prove nothing about layers that all fell back."""
        code = super().exit_code
        passed = {result.layer for result in self.results if result.status == "pass"}
        reached = self.with_fixes or passed - {LOSS, OPTIMIZER}
        return code if code or (reached and not self.unchecked) else EXIT_NOTHING_CHECKED


@dataclass(repr=False)
class ScriptReport(ModelReport):
    """A `ModelReport` of what a script executed."""

    steps: int = 0  # How many the script ran.
    last_checked_step: int = 0
    ending: str = ""  # How the script ended, unless it ran to its end.

    @property
    def exit_code(self) -> int:
        code = super().exit_code
        return code if code or self.counts["pass"] else EXIT_NOTHING_CHECKED
