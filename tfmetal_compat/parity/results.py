"""What a parity check found, as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from tfmetal_compat._core.element import Element
from tfmetal_compat.errors import EXIT_FINDINGS, EXIT_INTERRUPTED, EXIT_NOTHING_CHECKED, EXIT_OK
from tfmetal_compat.install import environment as environments

SCHEMA = 1
FAILURES = ("crash", "timeout", "error", "mismatch")  # Each leads to a culprit.
STATUSES = (*FAILURES, "pass", "cpu", "unsupported")


@dataclass
class Result:
    """One computation, run on the device and on the CPU."""

    case: str
    ops: tuple[str, ...]
    status: str
    mode: str = ""  # "eager" or "graph".
    dtype: str = ""
    size: int = 0  # The elements of its largest tensor.
    message: str = ""
    excess: float | None = None  # The largest error over its allowance. Above 1 is wrong.
    worst: Element | None = None
    device_ops: tuple[str, ...] = ()  # What the executed graph ran on each side.
    cpu_ops: tuple[str, ...] = ()
    seconds: float = 0.0
    layer: str | None = None

    @property
    def failed(self) -> bool:
        return self.status in FAILURES


@dataclass
class Culprit:
    """The smallest op, or chain of fused ops, that explains some failures."""

    ops: tuple[str, ...]  # A chain is in the order of its data flow.
    status: str
    condition: str = ""
    message: str = ""
    worst: Element | None = None
    cases: list[str] = field(default_factory=list)  # The first is the one that is reproduced.
    kernel: str | None = None  # What the device fused the chain into.
    cured: bool | None = None  # Whether the import cures it; None if that was not tried.
    reproduction: str = ""  # A standalone script.
    layer: str | None = None
    faults: list[str] = field(default_factory=list)  # The known faults whose cases are among these.

    @property
    def name(self) -> str:
        return " + ".join(self.ops)


@dataclass
class Report:
    """The outcome of a check. It is labelled as simulated if the device was."""

    results: list[Result] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=environments.describe)
    subject: str = "op suite"
    with_fixes: bool = False
    interrupted: bool = False
    seed: int = 0
    seconds: float = 0.0
    skipped: list[str] = field(default_factory=list)  # Cases of an op that aborts or hangs.
    uncovered: list[str] = field(default_factory=list)  # The device's ops that no case reaches.
    extra: dict[str, Any] = field(default_factory=dict)  # More keys for the JSON report.

    # The package sets this, since views belong to a higher layer.
    notebook_view: ClassVar[Callable[[Report], str]]

    @property
    def simulated(self) -> bool:
        return self.environment.get("simulated_faults") is not None

    @property
    def emulated(self) -> bool:
        return bool(self.environment.get("emulated"))

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(result.status for result in self.results)
        return {status: found[status] for status in STATUSES}

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return EXIT_INTERRUPTED
        if self.culprits or any(result.failed for result in self.results):
            return EXIT_FINDINGS
        # With the fixes on, the CPU is a route that the user gets; raw, it proves nothing.
        checked = self.counts["pass"] or (self.with_fixes and self.counts["cpu"])
        return EXIT_OK if checked else EXIT_NOTHING_CHECKED

    @property
    def ok(self) -> bool:
        """Whether the check finished, reached the device and found nothing wrong."""
        return self.exit_code == EXIT_OK

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        fields = asdict(self)
        extra = fields.pop("extra")
        for record in (*fields["results"], *fields["culprits"]):
            if record["layer"] is None:
                del record["layer"]
        head = {"schema": SCHEMA, "simulated": self.simulated, "counts": self.counts}
        return {**head, **fields, **extra}

    def _repr_html_(self) -> str:
        return Report.notebook_view(self)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items() if count)
        label = f"{self.subject}, simulated" if self.simulated else self.subject
        names = [culprit.layer or culprit.name for culprit in self.culprits]
        return f"<Report ({label}): {counts or 'no results'}; culprits: {names}>"
