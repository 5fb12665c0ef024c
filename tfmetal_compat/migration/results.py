"""What a migration did, as plain data."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from tfmetal_compat.errors import EXIT_FINDINGS, EXIT_OK

SCHEMA = 1
ACTIVATION, GRU_BIAS, MASK = "activation", "gru-bias", "mask"
FAULTS = {
    ACTIVATION: "the GPU lost its activation",
    GRU_BIAS: "the GPU used its recurrent bias in place of its input bias",
    MASK: "the GPU ran through the padding",
}


@dataclass(frozen=True)
class Options:
    """See `migrate`."""

    keras_version: str | None = None
    force: bool = False
    only_recurrent: bool = False


@dataclass(frozen=True)
class Change:
    layer: str
    fault: str  # A key of FAULTS.


@dataclass
class Migration:
    old: str
    new: str
    keras_version: str = ""
    written: bool = False
    changes: list[Change] = field(default_factory=list)
    training: str = ""  # Which way the weights were trained, if there were labels.
    # NEW's largest error as a share of the largest output, by what it was compared with.
    errors: dict[str, float] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # Why NEW was not written.
    notes: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return EXIT_FINDINGS if self.problems else EXIT_OK

    def to_dict(self) -> dict[str, object]:
        return {"schema": SCHEMA, **asdict(self)}
