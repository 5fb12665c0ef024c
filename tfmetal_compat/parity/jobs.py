"""What the parent asks of a child process, and what comes back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfmetal_compat.parity.results import Result
from tfmetal_compat.parity.spec import Case


@dataclass(frozen=True, eq=False)
class Job:
    case: Case
    dtype: str
    mode: str
    seed: int = 0
    origin: Job | None = None  # The composite job of which this is one step.

    @property
    def name(self) -> str:
        return f"{self.case.name} [{self.dtype}, {self.mode}]"

    def result(self, status: str, **fields: Any) -> Result:
        fields.setdefault("size", self.case.size)
        return Result(self.name, self.case.ops, status, self.mode, self.dtype, **fields)


@dataclass
class Finding:
    """A result, and what else the search for its culprit needs."""

    job: Job
    result: Result
    wrong: int = 0  # How many elements.
    call: int = 1  # The first call that was wrong.
    late: bool = False  # The same job had passed earlier in the process.
    confirmed: bool = False  # It aborted or hung again in a fresh process.
    graph_ops: frozenset[str] = frozenset()  # Known where no executed graph came back.
    upstream_shape: tuple[int, ...] = ()
    random_check: Callable[..., object] | None = None
    pair: Finding | None = None  # The same job aborted, but only after an earlier one.
    after: Job | None = None  # That earlier job.
    blamed: tuple[str, ...] = ()  # The culprit's ops, once they are known.

    @property
    def blames_its_own_ops(self) -> bool:
        """Which version of its op a layer calls depends on the release of Keras."""
        case = self.job.case
        versions = case.reaches if case.function else ()
        return self.blamed == case.ops or any(self.blamed == (op,) for op in versions)


@dataclass(frozen=True)
class Device:
    """What a child process says of itself."""

    environment: dict[str, object]
    kernels: dict[str, frozenset[str] | None]

    def has(self, op: str, dtype: str) -> bool:
        dtypes = self.kernels.get(op, frozenset())
        return dtypes is None or dtype in dtypes
