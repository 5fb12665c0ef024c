"""Ops that move, join, cut, pad or fill tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tfmetal_compat.parity.spec import (
    FLOATS,
    LARGE_SHAPE,
    NUMBERS,
    Arguments,
    Case,
    Input,
    cases_of,
    indices,
    nonzero,
    normal,
    scalar,
    special,
    vector,
)

_PADS = [[1, 2], [2, 1]]


def _rows(x: Input) -> int:
    return x.shape[0]


# Each op's arguments, given a matrix. It is tried with a small, a large, a special and no matrix.
_ON_A_MATRIX: dict[str, Callable[[Input], Arguments]] = {
    "Transpose": lambda x: {"x": x, "perm": [1, 0]},
    "ConcatV2": lambda x: {"values": [x, normal(_rows(x), 2), x], "axis": 1},
    "Concat": lambda x: {"concat_dim": 1, "values": [x, normal(_rows(x), 2)]},
    "Pack": lambda x: {"values": [x, x], "axis": 1},
    "SplitV": lambda x: {"value": x, "size_splits": [-1, 2], "axis": 1, "num_split": 2},
    "Slice": lambda x: {"input": x, "begin": [0, 1], "size": [-1, x.shape[1] - 2]},
    "StridedSlice": lambda x: {"input": x, **_slice([0, 1], [_rows(x), -1], [1, 1])},
    "Tile": lambda x: {"input": x, "multiples": [1, 2]},
    "BroadcastTo": lambda x: {"input": x, "shape": [2, *x.shape]},
    "Pad": lambda x: {"input": x, "paddings": _PADS},
    "PadV2": lambda x: {"input": x, "paddings": _PADS, "constant_values": nonzero()},
    "MirrorPad": lambda x: {"input": x, "paddings": [[0, 0], [2, 1]], "mode": "REFLECT"},
    "ReverseV2": lambda x: {"tensor": x, "axis": [1]},
    "MatrixBandPart": lambda x: {"input": x, "num_lower": 1, "num_upper": -1},
    "Roll": lambda x: {"input": x, "shift": [2], "axis": [1]},
}
_MATRICES = {
    "small": normal(5, 7),
    "large": normal(*LARGE_SHAPE),
    "special": special(5, 7),
    "empty": normal(0, 7),
}


def _slice(begin: list[int], end: list[int], strides: list[int], **masks: int) -> Arguments:
    return {"begin": begin, "end": end, "strides": strides, **masks}


_RANK_5 = (3, 2, 4, 3, 2)
# The shape, the slice and the shape of what it selects.
_SLICES = {
    "small": ((5, 7), _slice([1, 1], [4, 7], [1, 1]), (3, 6)),
    "backwards": ((5, 7), _slice([4, 0], [0, 7], [-2, 3], end_mask=1), (3, 3)),
    "ellipsis": ((2, 3, 7), _slice([0, 1], [0, 6], [1, 2], ellipsis_mask=1), (2, 3, 3)),
    "new axis": ((5, 7), _slice([0, 1], [0, 3], [1, 1], new_axis_mask=1), (1, 2, 7)),
    "row": ((3, 4, 5), _slice([1], [2], [1], shrink_axis_mask=1), (4, 5)),
    "rank 5": (_RANK_5, _slice([0, 1], [3, 2], [2, 1]), (2, 1, 4, 3, 2)),
    "large": (LARGE_SHAPE, _slice([1], [257], [1]), (256, 263)),
}
_MORE: dict[str, dict[str, Arguments]] = {
    "Transpose": {
        "to channels first": {"x": normal(2, 5, 7, 3), "perm": [0, 3, 1, 2]},
        "rank 5": {"x": normal(*_RANK_5), "perm": [4, 0, 3, 1, 2]},
    },
    "ConcatV2": {
        "first axis": {"values": [normal(2, 7), normal(0, 7), normal(3, 7)], "axis": 0},
        "rank 5": {"values": [normal(*_RANK_5)] * 2, "axis": -1},
    },
    "Pack": {"first axis": {"values": [normal(5, 7)] * 3, "axis": 0}},
    "SplitV": {
        "first axis": {"value": normal(5, 7), "size_splits": [1, 0, 4], "axis": 0, "num_split": 3}
    },
    "Slice": {"rank 5": {"input": normal(*_RANK_5), "begin": [1] * 5, "size": [1, 1, 2, 2, 1]}},
    "StridedSlice": {
        label: {"input": normal(*shape), **cut}
        for label, (shape, cut, _) in _SLICES.items()
        if label not in _MATRICES
    },
    "Tile": {"rank 4": {"input": normal(2, 1, 3, 2), "multiples": [2, 3, 1, 2]}},
    "BroadcastTo": {
        "inner": {"input": normal(3, 1, 5), "shape": [3, 7, 5]},
        "scalar": {"input": normal(), "shape": [5, 7]},
    },
    "Pad": {"image": {"input": normal(2, 3, 4, 3), "paddings": [[0, 0], *_PADS, [0, 0]]}},
    "MirrorPad": {
        "symmetric": {"input": normal(5, 7), "paddings": _PADS, "mode": "SYMMETRIC"},
        "empty": {"input": normal(0, 7), "paddings": [[0, 0], [2, 1]], "mode": "SYMMETRIC"},
    },
    "ReverseV2": {"outer axes": {"tensor": normal(3, 4, 5), "axis": [0, 2]}},
}


def cases() -> Iterator[Case]:
    for op, arguments in _ON_A_MATRIX.items():
        samples = {label: arguments(matrix) for label, matrix in _MATRICES.items()}
        differentiated = ["small", "row", "rank 5"]
        yield from cases_of(
            op, {**samples, **_MORE.get(op, {})}, gradient=differentiated, dtypes=NUMBERS
        )
    yield from _cuts()
    yield from _gradient_ops()
    yield from _fills()


def _cuts() -> Iterator[Case]:
    cuts = {
        "small": ((5, 6, 3), 1),
        "first axis": ((6, 7), 0),
        "last axis": ((7, 6), 1),
        "large": ((65_539, 2), 1),
    }
    splits, unpacks = {}, {}
    for label, (shape, axis) in cuts.items():
        splits[label] = {"axis": axis, "value": normal(*shape), "num_split": 2}
        unpacks[label] = {"value": normal(*shape), "num": shape[axis], "axis": axis}
    yield from cases_of("Split", splits, gradient=["small"], dtypes=NUMBERS)
    yield from cases_of("Unpack", unpacks, gradient=["small"], dtypes=NUMBERS)
    reversals = {
        label: {
            "input": normal(*shape),
            "seq_lengths": indices(shape[1 - batch] + 1, shape[batch], dtype="int64"),
            "seq_dim": 1 - batch,
            "batch_dim": batch,
        }
        for label, shape, batch in (
            ("small", (5, 7, 3), 0),
            ("time first", (7, 5, 3), 1),
            ("large", LARGE_SHAPE, 0),
        )
    }
    yield from cases_of("ReverseSequence", reversals, gradient=["small"])
    stacks = {
        label: {"values": [normal(1, size)] * 3, "shape": [3, size]}
        for label, size in (("small", 37), ("large", 65_539))
    }
    kernels = ("_ParallelConcatStart", "_ParallelConcatUpdate")
    yield from cases_of("ParallelConcat", stacks, modes=("graph",), repeats=1, reaches=kernels)


def _gradient_ops() -> Iterator[Case]:
    slices = {
        label: {"shape": list(shape), **cut, "dy": normal(*selected)}
        for label, (shape, cut, selected) in _SLICES.items()
    }
    yield from cases_of("StridedSliceGrad", slices)
    folds = {
        label: {"input": normal(*shape), "paddings": _PADS, "mode": mode}
        for label, shape, mode in (
            ("small", (8, 10), "REFLECT"),
            ("symmetric", (8, 10), "SYMMETRIC"),
            ("large", (263, 269), "REFLECT"),
        )
    }
    yield from cases_of("MirrorPadGrad", folds, rounding="terms")


def _fills() -> Iterator[Case]:
    shapes = {"small": [5, 7], "large": list(LARGE_SHAPE), "empty": [0, 7]}
    fills = {label: {"dims": shape, "value": nonzero()} for label, shape in shapes.items()}
    yield from cases_of("Fill", fills, dtypes=NUMBERS)

    levels = {"on_value": nonzero(), "off_value": nonzero()}
    codes: dict[str, Arguments] = {
        "small": {"indices": indices(9, 5, 3), "depth": 7, **levels},  # Some are out of range.
        "first axis": {"indices": indices(7, 5, dtype="int64"), "depth": 7, "axis": 0, **levels},
        "large": {"indices": indices(263, 257), "depth": 263, **levels},
    }
    yield from cases_of("OneHot", codes, dtypes=NUMBERS)

    bounds = {"small": (-3, 20.2, 0.5), "downwards": (9, -4, -3), "large": (1, 65_600, 1)}
    names = ("start", "limit", "delta")
    ranges = {label: dict(zip(names, map(scalar, given))) for label, given in bounds.items()}
    yield from cases_of("Range", ranges, dtypes=FLOATS[:1])
    counts = {
        f"{label} count": {name: scalar(int(n), "int64") for name, n in zip(names, bounds[label])}
        for label in ("downwards", "large")
    }
    yield from cases_of("Range", counts, dtypes=("int64",), repeats=1)

    layouts: dict[str, Any] = {
        "small": {"x": vector([2, 3, 5, 7], "int32")},
        "pairs": {"x": indices(99, 4, 2), "src_format": "NCHW", "dst_format": "NHWC"},
    }
    yield from cases_of("DataFormatVecPermute", layouts, dtypes=("int32",))
