"""Reductions, scans, rankings, softmax and the losses made of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tfmetal_compat.parity import values
from tfmetal_compat.parity.spec import (
    FLOATS,
    LARGE_SHAPE,
    NUMBERS,
    SMALL_SHAPE,
    Arguments,
    Case,
    Input,
    booleans,
    cases_of,
    indices,
    nonzero,
    normal,
    spiked,
    uniform,
    untied,
)

_AXES = {
    "small": (SMALL_SHAPE, [1]),
    "first axis": (SMALL_SHAPE, [0]),
    "all axes": (SMALL_SHAPE, [0, 1]),
    "middle axis": ((3, 5, 7), [-2]),
    "outer axes": ((2, 3, 4, 5, 3), [0, 2, 4]),
    "large": (LARGE_SHAPE, [0, 1]),
    "large columns": (LARGE_SHAPE, [0]),
    "large output": ((65_539, 2), [1]),
    "empty": ((0, 3), [1]),
    "empty axis": ((3, 0), [1]),
}
_shifted = partial(normal, mean=0.5)  # Both signs, yet a long sum does not vanish.
_REDUCTIONS: list[tuple[str, Callable[..., Input], dict[str, Any]]] = [
    ("Sum", _shifted, {"rounding": "terms", "dtypes": NUMBERS}),
    ("Mean", _shifted, {"rounding": "terms"}),
    ("Max Min", untied, {"dtypes": NUMBERS}),
    ("Prod", nonzero, {"slack": 4.0}),
    ("All Any", booleans, {"dtypes": ("bool",), "gradient": ()}),
]
_ROWS = {"small": SMALL_SHAPE, "long": (2, 1031), "large": (65_539, 2), "empty": (0, 3)}


def cases() -> Iterator[Case]:
    yield from _reductions()
    yield from _scans()
    yield from _rankings()
    yield from _softmax()


def _reductions() -> Iterator[Case]:
    for ops, domain, options in _REDUCTIONS:
        for op in ops.split():
            samples: dict[str, Arguments] = {
                label: {"input": domain(*shape), "axis": axes}
                for label, (shape, axes) in _AXES.items()
            }
            samples["kept"] = {**samples["small"], "keep_dims": True}
            if domain is not booleans:
                samples["special"] = {"input": spiked(5, 7), "axis": [1]}
            if op == "Prod":  # A long product overflows, and its rounding grows with its length.
                del samples["large"], samples["large columns"]
                samples["all axes"] = {"input": nonzero(3, 3), "axis": [0, 1]}
                samples["outer axes"] = {"input": nonzero(2, 3, 2, 5, 2), "axis": [0, 2, 4]}
                for label in ("small", "kept"):
                    samples[label] = {**samples[label], "input": nonzero(37, 3)}
            yield from cases_of(op, samples, **{"gradient": ["small", "outer axes"], **options})
    shapes = {"small": SMALL_SHAPE, "large": LARGE_SHAPE, "empty": (0, 3)}
    squares = {label: {"t": normal(*shape, scale=0.5)} for label, shape in shapes.items()}
    yield from cases_of("L2Loss", squares, gradient=["small"], rounding="terms")


def _scans() -> Iterator[Case]:
    for op, domain in (("Cumsum", _shifted), ("Cumprod", partial(uniform, 0.8, 1.25))):
        samples = {
            "small": {"x": domain(37, 5), "axis": 1},
            "reversed": {"x": domain(5, 37), "axis": 0, "reverse": True, "exclusive": True},
            "large": {"x": domain(13_109, 5), "axis": 1},
            "empty": {"x": domain(0, 3), "axis": 1},
        }
        yield from cases_of(op, samples, gradient=["small"], rounding="terms")


def _rankings() -> Iterator[Case]:
    for op in ("ArgMax", "ArgMin"):
        samples: dict[str, Arguments] = {
            "small": {"input": untied(*SMALL_SHAPE), "dimension": 1},
            "first axis": {"input": untied(5, 3, 7), "dimension": 0, "output_type": "int32"},
            "large": {"input": untied(65_539, 2), "dimension": -1},
            "empty": {"input": untied(0, 3), "dimension": 1},
        }
        yield from cases_of(op, samples)
    tops = {"small": (SMALL_SHAPE, 5), "one": (SMALL_SHAPE, 1), "large": ((331, 199), 199)}
    samples = {label: {"input": untied(*shape), "k": k} for label, (shape, k) in tops.items()}
    yield from cases_of("TopKV2", samples, gradient=["small"])
    yield from cases_of("TopK", samples, modes=("eager",))  # Graphs no longer admit it.
    guesses = {
        label: {"predictions": untied(rows, 7), "targets": indices(7, rows), "k": 3}
        for label, rows in (("small", 37), ("large", 65_539))
    }
    for op in ("InTopK", "InTopKV2"):
        yield from cases_of(op, guesses, dtypes=FLOATS[:1])


def _softmax() -> Iterator[Case]:
    logits = {
        **{label: normal(*shape) for label, shape in _ROWS.items()},
        "huge": normal(*SMALL_SHAPE, mean=300.0, scale=2.0),  # Overflows unless it is shifted.
        "masked": Input(values.spiked, SMALL_SHAPE, (("-1e9", "-1e4"),)),
    }
    samples = {label: {"logits": value} for label, value in logits.items()}
    samples["rank 4"] = {"logits": normal(2, 3, 4, 5)}
    yield from cases_of("Softmax", samples, gradient=["small"], slack=3.0)
    yield from cases_of("LogSoftmax", samples, gradient=["small"], rounding="typical")
    dense = {
        label: {"features": value, "labels": Input(values.probabilities, value.shape)}
        for label, value in logits.items()
    }
    sparse = {
        label: {"features": value, "labels": indices(value.shape[1], value.shape[0])}
        for label, value in logits.items()
    }
    sparse["int64 labels"] = {**sparse["small"], "labels": indices(37, 3, dtype="int64")}
    for prefix, losses in (("", dense), ("Sparse", sparse)):
        op = f"{prefix}SoftmaxCrossEntropyWithLogits"
        yield from cases_of(op, losses, gradient=["small"], rounding="typical")
