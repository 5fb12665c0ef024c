"""Matrix products, biases and sums of tensors."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tfmetal_compat.parity.spec import (
    LARGE_SHAPE,
    SMALL_SHAPE,
    Arguments,
    Case,
    cases_of,
    normal,
    spiked,
)

# The rows, the inner size and the columns.
_SIZES = {
    "small": (5, 7, 9),
    "aligned": (32, 64, 16),
    "vector": (1, 33, 1),
    "long": (3, 4099, 2),
    "large": (257, 8, 263),
    "empty": (0, 3, 4),
    "empty inner": (3, 0, 4),
}
_MANY_CALLS = 128  # A product is the op that has been seen to go wrong at a later call.


def cases() -> Iterator[Case]:
    yield from _products("MatMul", ("a", "b"), ("transpose_a", "transpose_b"), ())
    for op in ("BatchMatMul", "BatchMatMulV2"):
        yield from _products(op, ("x", "y"), ("adj_x", "adj_y"), (2,))
    yield from _einsum()
    yield from _biases()
    sums: dict[str, Arguments] = {
        "small": {"inputs": [normal(*SMALL_SHAPE)] * 3},
        "many": {"inputs": [normal(*SMALL_SHAPE)] * 11},
        "special": {"inputs": [spiked(*SMALL_SHAPE)] * 3},
        "large": {"inputs": [normal(*LARGE_SHAPE)] * 3},
        "empty": {"inputs": [normal(0, 3)] * 3},
    }
    yield from cases_of("AddN", sums, rounding="terms")


def _products(
    op: str, names: tuple[str, str], flags: tuple[str, str], batch: tuple[int, ...]
) -> Iterator[Case]:
    left, right = names
    samples: dict[str, Arguments] = {
        label: {left: normal(*batch, m, k), right: normal(*batch, k, n)}
        for label, (m, k, n) in _SIZES.items()
    }
    for flips in list(itertools.product((False, True), repeat=2))[1:]:
        label = " and ".join(itertools.compress(flags, flips))
        samples[label] = {
            left: normal(*batch, *((7, 5) if flips[0] else (5, 7))),
            right: normal(*batch, *((9, 7) if flips[1] else (7, 9))),
            **dict(zip(flags, flips)),
        }
    small = samples["small"]
    samples["special"] = {**small, left: spiked(*batch, 5, 7)}
    samples["tiny"] = {**small, left: normal(*batch, 5, 7, scale=1e-12)}
    samples["huge"] = {**small, left: normal(*batch, 5, 7, scale=1e12)}
    if op == "BatchMatMulV2":
        samples["broadcast"] = {left: normal(2, 1, 5, 7), right: normal(3, 7, 9)}
        samples["matrix"] = {left: normal(2, 5, 7), right: normal(7, 9)}
    differentiated = ["small", flags[1], "broadcast"]
    yield from cases_of(op, samples, gradient=differentiated, repeats=_MANY_CALLS, rounding="terms")


def _einsum() -> Iterator[Case]:
    equations = {
        "small": ("abc,cde->abde", (2, 5, 7), (7, 3, 3)),
        "attention": ("aecd,abcd->acbe", (2, 5, 3, 7), (2, 4, 3, 7)),
        "large": ("ab,cb->ac", (257, 8), (263, 8)),
    }
    samples = {
        label: {"inputs": [normal(*left), normal(*right)], "equation": equation}
        for label, (equation, left, right) in equations.items()
    }
    yield from cases_of("Einsum", samples, gradient=["small"], rounding="terms")


def _biases() -> Iterator[Case]:
    shapes = {"small": SMALL_SHAPE, "image": (2, 3, 5, 7), "large": LARGE_SHAPE, "empty": (0, 3)}
    adds: dict[str, Arguments] = {
        label: {"value": normal(*shape), "bias": normal(shape[-1])}
        for label, shape in shapes.items()
    }
    adds["special"] = {**adds["small"], "value": spiked(*SMALL_SHAPE)}
    yield from cases_of("BiasAddV1", adds, gradient=["small"])
    sums: dict[str, Arguments] = {
        label: {"out_backprop": normal(*shape, mean=0.5)}
        for label, shape in {**shapes, "large output": (2, 65_539)}.items()
    }
    for label, shape in {"NCHW": (2, 3, 5, 7), "NCDHW": (2, 3, 4, 5, 2)}.items():
        adds[label] = {"value": normal(*shape), "bias": normal(3), "data_format": "NCHW"}
        sums[label] = {"out_backprop": normal(*shape), "data_format": "NCHW"}
    yield from cases_of("BiasAdd", adds, gradient=["small", "NCHW"])
    yield from cases_of("BiasAddGrad", sums, rounding="terms")
