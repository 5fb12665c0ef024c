"""What the doctor finds, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tfmetal_compat.errors import EXIT_FINDINGS, EXIT_OK

SCHEMA = 1
Status = Literal["ok", "warning", "error", "skipped"]


class Diagnosis(NamedTuple):
    status: Status
    message: str
    remedy: str = ""  # A shell command, wherever one can fix the problem.


@dataclass(frozen=True)
class Report:
    environment: Mapping[str, Any]
    checks: dict[str, Diagnosis] = field(default_factory=dict)

    @property
    def simulated(self) -> bool:
        return self.environment.get("simulated_faults") is not None

    @property
    def emulated(self) -> bool:
        return bool(self.environment.get("emulated"))

    @property
    def exit_code(self) -> int:
        return EXIT_FINDINGS if self.count("error") else EXIT_OK

    def count(self, status: Status) -> int:
        return sum(verdict.status == status for verdict in self.checks.values())

    def to_dict(self) -> dict[str, object]:
        return {
            "schema": SCHEMA,
            "environment": dict(self.environment),
            "simulated": self.simulated,
            "checks": [
                {"name": name, **verdict._asdict()} for name, verdict in self.checks.items()
            ],
        }
