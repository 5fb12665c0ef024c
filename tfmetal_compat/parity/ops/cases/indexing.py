"""Gathers and scatters, on tensors and on variables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfmetal_compat.parity.spec import (
    NUMBERS,
    Arguments,
    Case,
    Marker,
    cases_of,
    indices,
    nonzero,
    normal,
    unique_indices,
    variable,
)

# The rows of the table, its width, and how many rows are addressed.
_TABLES = {"small": (11, 7, 9), "large": (271, 263, 257), "empty": (11, 7, 0)}
_STEPS = 12


def cases() -> Iterator[Case]:
    yield from _gathers()
    yield from _tensor_scatters()
    yield from _variable_scatters()


def _gathers() -> Iterator[Case]:
    rows: dict[str, Arguments] = {}
    points: dict[str, Arguments] = {}
    for label, (height, width, count) in _TABLES.items():
        rows[label] = {"params": normal(height, width), "indices": indices(height, count)}
        points[label] = {**rows[label], "indices": indices(height, count, 1)}
    rows["int64 matrix"] = {**rows["small"], "indices": indices(11, 3, 5, dtype="int64")}
    points["elements"] = {**rows["small"], "indices": indices(7, 3, 5, 2, dtype="int64")}
    along = {label: {**arguments, "axis": 0} for label, arguments in rows.items()}
    along["last axis"] = {"params": normal(2, 3, 7), "indices": indices(7, 5), "axis": 2}
    along["batched"] = {**along["last axis"], "indices": indices(7, 2, 5), "batch_dims": 1}
    for op, samples in (("Gather", rows), ("GatherV2", along), ("GatherNd", points)):
        yield from cases_of(op, samples, gradient=["small", "batched"], dtypes=NUMBERS)
    for op, samples in (("ResourceGather", rows), ("ResourceGatherNd", points)):
        lookups = {
            label: {
                "resource": variable(arguments["params"]),
                "indices": arguments["indices"],
                "dtype": Marker.DTYPE,
            }
            for label, arguments in samples.items()
        }
        yield from cases_of(op, lookups)


def _updates(kind: str, nested: bool) -> dict[str, tuple[Any, Arguments]]:
    """By sample, a table and what is scattered into it. Rows repeat, unless order would matter."""
    pick = unique_indices if kind in ("Update", "Mul", "Div") else indices
    found = {}
    for label, (height, width, count) in _TABLES.items():
        places = pick(height, count, 1) if nested else pick(height, count)
        found[label] = (
            normal(height, width),
            {"indices": places, "updates": nonzero(count, width)},
        )
    if nested and kind != "Update":
        found["elements"] = (normal(5, 5), {"indices": indices(5, 9, 2), "updates": nonzero(9)})
    return found


def _tensor_scatters() -> Iterator[Case]:
    for kind in ("Update", "Add", "Sub", "Min", "Max"):
        samples = {
            label: {"tensor": table, **rest}
            for label, (table, rest) in _updates(kind, True).items()
        }
        yield from cases_of(f"TensorScatter{kind}", samples, gradient=["small"], rounding="typical")
    sums = _updates("Add", nested=True).items()
    into_zeros = {label: {**rest, "shape": list(table.shape)} for label, (table, rest) in sums}
    yield from cases_of("ScatterNd", into_zeros, gradient=["small"], rounding="terms")
    into_copy = {label: {"input": table, **rest} for label, (table, rest) in sums}
    yield from cases_of("ScatterNdNonAliasingAdd", into_copy, rounding="terms")
    segments = {
        label: {"data": normal(count, width), "segment_ids": indices(n, count), "num_segments": n}
        for label, (n, width, count) in _TABLES.items()
    }
    yield from cases_of("UnsortedSegmentSum", segments, gradient=["small"], rounding="terms")
    for kind in ("Max", "Min", "Prod"):
        yield from cases_of(f"UnsortedSegment{kind}", segments, dtypes=("float32",))


def _variable_scatters() -> Iterator[Case]:
    options: dict[str, Any] = {"rounding": "typical", "slack": 2.0}
    for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
        samples = {
            label: {"resource": variable(table), **rest}
            for label, (table, rest) in _updates(kind, nested=False).items()
        }
        samples["scalar update"] = {**samples["small"], "updates": nonzero()}
        yield from cases_of(f"ResourceScatter{kind}", samples, repeats=_STEPS, **options)
    for kind in ("Update", "Add", "Sub", "Min", "Max"):
        nested = _updates(kind, nested=True).items()
        samples = {label: {"ref": variable(table), **rest} for label, (table, rest) in nested}
        yield from cases_of(f"ResourceScatterNd{kind}", samples, repeats=_STEPS, **options)
        samples = {
            label: {"ref": replace(table, holder="ref"), **rest} for label, (table, rest) in nested
        }
        yield from cases_of(f"ScatterNd{kind}", samples, repeats=1, modes=("graph",), **options)
