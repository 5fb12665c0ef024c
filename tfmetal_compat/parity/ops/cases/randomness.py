"""Random ops. A device may have streams of its own, so these are judged by distribution.

Each case draws three times: many values, a few from the same seed, and a few from another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tfmetal_compat.parity.spec import (
    FLOATS,
    MODES,
    Arguments,
    Call,
    Case,
    Marker,
    cases_of,
    indices,
    scalar,
    variable,
    vector,
)

_MANY, _FEW = 262_144, 4096
_PHILOX = 1
_BOUNDS = (-3, 14)
_INTEGERS = ("int32", "int64")


def _stateful(seed: int) -> Arguments:
    return {"seed": 7, "seed2": seed}


def _stateless(seed: int) -> Arguments:
    return {"seed": vector([7, seed], "int32")}


def _counted(seed: int) -> Arguments:
    return {"key": vector([seed], "uint64"), "counter": vector([0, 7], "uint64"), "alg": _PHILOX}


# The stem of the ops' names, its stateful form, and its distribution.
_KINDS: list[tuple[str, str | None, tuple[object, ...]]] = [
    ("RandomUniform", "RandomUniform", ("uniform",)),
    ("RandomNormal", "RandomStandardNormal", ("normal",)),
    ("TruncatedNormal", "TruncatedNormal", ("truncated normal",)),
    ("RandomUniformInt", "RandomUniformInt", ("integers", *_BOUNDS)),
    ("RandomUniformFullInt", None, ("bits",)),
]


def cases() -> Iterator[Case]:
    for stem, stateful, distribution in _KINDS:
        if stateful:
            yield from _draws(stateful, _stateful, distribution)
        yield from _draws(f"Stateless{stem}", _stateless, distribution)
        yield from _draws(f"Stateless{stem}V2", _counted, distribution)
    state = {"resource": variable(indices(1000, 3, dtype="int64"))}
    skips = {
        "RngSkip": {"algorithm": _PHILOX, "delta": scalar(37, "int64")},
        "RngReadAndSkip": {"alg": _PHILOX, "delta": scalar(37, "uint64")},
    }
    for op, arguments in skips.items():
        yield from cases_of(op, {"small": {**state, **arguments}}, dtypes=("int64",), repeats=12)


def _draws(
    op: str, seeding: Callable[[int], Arguments], distribution: tuple[object, ...]
) -> Iterator[Case]:
    typed: Arguments = {"dtype": Marker.DTYPE}
    if distribution[0] == "integers":
        typed = dict(zip(("minval", "maxval"), map(scalar, _BOUNDS)))
    sizes_and_seeds = ((_MANY, 1), (_FEW, 1), (_FEW, 2))
    calls = tuple(
        Call(op, {"shape": [size], **seeding(seed), **typed}) for size, seed in sizes_and_seeds
    )
    dtypes = _INTEGERS if distribution[0] in ("integers", "bits") else FLOATS
    case = Case(f"{op}/draws", (op,), calls, distribution=distribution, dtypes=dtypes, repeats=2)
    yield replace(case, quick=MODES[:1])
    if seeding is _stateful:
        unseeded = tuple(Call(op, {"shape": [_FEW], **typed}) for _ in calls)
        yield replace(case, name=f"{op}/unseeded", calls=unseeded, repeats=12)
    if distribution[0] == "normal":
        # With no edge to go by, a spread that is 0.2% off shows only in millions of values.
        seeds = range(1, 13)
        many = tuple(Call(op, {"shape": [2**20], **seeding(seed), **typed}) for seed in seeds)
        yield replace(
            case, name=f"{op}/millions", calls=many, repeats=1, dtypes=FLOATS[:1], modes=MODES[:1]
        )
