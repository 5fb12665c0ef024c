"""What is known before a step runs: small values, above all sizes, and the shapes that follow.

A gradient works out at run time which axes were broadcast. Knowing that is what lets it fuse.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfmetal_compat.fusion.steps import FLOATS, Step
from tfmetal_compat.graph.shapes import Dim, Shape

MOST_ELEMENTS = 64
SUMS = ("Sum", "Mean")

# These need numbers. Each rounds as TensorFlow's kernel does.
_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Maximum": np.maximum,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Range": np.arange,
}


def values_of(step: Step) -> Sequence[np.ndarray] | None:
    """The step's outputs, if they follow from what is known."""
    if step.type in ("Shape", "ShapeN", "Rank", "Size"):
        return _measured(step)
    known = [value.known for value in step.inputs if value.known is not None]
    if not known or len(known) < len(step.inputs) or not step.outputs:
        return None
    dtype = step.outputs[0].dtype
    if dtype not in (tf.int32, tf.int64) and (dtype not in FLOATS or step.outputs[0].shape != ()):
        return None
    try:
        with np.errstate(divide="raise", invalid="raise", over="raise"):
            found = _computed(step, *known)
    except (ArithmeticError, LookupError, TypeError, ValueError):  # TensorFlow will say why.
        return None
    arrays = [np.asarray(each) for each in found]
    return arrays if arrays and arrays[0].size <= MOST_ELEMENTS else None


def shape_of(step: Step) -> Shape | None:
    """The shape of its only output, for the steps where known values may tell more."""
    first = step.inputs[0] if step.inputs else None
    sizes = step.inputs[0 if step.type == "Fill" else -1].known if step.inputs else None
    if first is None or sizes is None:
        return None
    if step.type in ("Fill", "BroadcastTo", "Reshape"):
        shape = tuple(sizes.ravel().tolist())
        return _with_open_size(shape, first.shape) if -1 in shape else shape
    if step.type == "StridedSlice":
        return _sliced(step, sizes.tolist())
    if step.type in SUMS and first.shape is not None and (axes := summed_axes(step)) is not None:
        kept = [1 if axis in axes else size for axis, size in enumerate(first.shape)]
        left = [size for axis, size in enumerate(first.shape) if axis not in axes]
        return tuple(kept if step.attr("keep_dims") else left)
    return None


def summed_axes(step: Step) -> set[int] | None:
    values, axes = step.inputs
    if values.shape is None or axes.known is None or not axes.is_literal:
        return None
    rank, listed = len(values.shape), axes.known.ravel().tolist()
    return {axis % rank for axis in listed} if all(-rank <= a < rank for a in listed) else None


def broadcast(shapes: Sequence[Shape | None]) -> Shape | None:
    """None unless it is certain which axes are stretched."""
    given = [shape for shape in shapes if shape is not None]
    if len(given) < len(shapes):
        return None
    rank = max(map(len, given))
    sizes = [set(axis) - {1} for axis in zip(*((1,) * (rank - len(s)) + s for s in given))]
    return None if any(len(s) > 1 for s in sizes) else tuple(min(s, default=1) for s in sizes)


def _measured(step: Step) -> list[np.ndarray] | None:
    shapes = [value.shape for value in step.inputs if value.shape is not None]
    if len(shapes) < len(step.inputs):
        return None
    if step.type == "Rank":
        return [np.array(len(shapes[0]))]
    if step.type == "Size":
        sizes = [size for size in shapes[0] if isinstance(size, int)]
        return [np.array(math.prod(sizes))] if len(sizes) == len(shapes[0]) else None
    return [np.array(shape, object) for shape in shapes]


def _computed(step: Step, *known: np.ndarray) -> Sequence[object]:
    op, first = step.type, known[0]
    has_names = any(each.dtype == object for each in known)
    if op in _ARITHMETIC:
        is_huge = op == "Range" and not has_names and abs(known[1] - first) > MOST_ELEMENTS
        return [] if has_names or is_huge else [_ARITHMETIC[op](*known)]
    if op == "Cast" and not step.attr("Truncate"):
        is_exact = step.attr("SrcT").is_integer and step.attr("DstT").is_integer
        return [first] if is_exact or not (has_names or step.attr("DstT").is_integer) else []
    if op == "Prod" and not has_names and first.ndim == known[1].size == 1:
        return [first.prod(keepdims=step.attr("keep_dims"))]
    if op == "BroadcastGradientArgs":
        return _stretched_axes(*(tuple(each.tolist()) for each in known))
    if op == "Fill":
        return [np.full(first.tolist(), known[1])] if np.prod(first) <= MOST_ELEMENTS else []
    if op == "Reshape":
        return [first.reshape(known[1].tolist())]
    return _picked(step, *(each.astype(object) for each in known)) if first.ndim < 2 else []


def _picked(step: Step, first: np.ndarray, *rest: np.ndarray) -> Sequence[object]:
    """The ops that only move the items of vectors."""
    if step.type == "Pack" and first.ndim == 0:
        return [np.stack([first, *rest])]
    if step.type == "ConcatV2":
        return [np.concatenate([first, *rest[:-1]])]
    if step.type == "GatherV2" and (rest[0].astype(int) >= 0).all():
        return [np.array(first[rest[0].astype(int)], object)]
    if step.type == "DynamicStitch":
        parts, count = [first, *rest], step.attr("N")
        indices, items = (np.hstack(half) for half in (parts[:count], parts[count:]))
        placed = dict(zip(indices, items))
        return [np.array([placed[index] for index in range(len(placed))], object)]
    if step.type != "StridedSlice" or step.attr("ellipsis_mask") or step.attr("new_axis_mask"):
        return []
    (begin,), (end,), (stride,) = rest
    if step.attr("shrink_axis_mask"):
        return [] if step.attr("begin_mask") else [np.array(first[begin], object)]
    begin, end = None if step.attr("begin_mask") else begin, None if step.attr("end_mask") else end
    return [first[begin:end:stride]]


def _stretched_axes(*shapes: Shape) -> list[list[int]]:
    whole = broadcast(shapes)
    if whole is None:
        return []
    padded = [(None,) * (len(whole) - len(shape)) + shape for shape in shapes]
    return [[axis for axis, size in enumerate(each) if size != whole[axis]] for each in padded]


def _sliced(step: Step, strides: list[int]) -> Shape | None:
    """TensorFlow forgets that an axis which is taken whole keeps its size."""
    given, inferred = step.inputs[0].shape, step.outputs[0].shape
    if given is None or inferred is None:
        return None
    masks = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask", "begin_mask", "end_mask")
    flags = [[step.attr(mask) >> at & 1 for mask in masks] for at in range(len(strides))]
    hidden = len(given) - sum(not (ellipsis or new) for ellipsis, new, *_ in flags)
    axes = iter(given)
    kept: list[Dim | None] = []
    for stride, (ellipsis, new, shrink, from_start, to_end) in zip(strides, flags):
        if ellipsis:
            kept += [next(axes) for _ in range(hidden)]
        elif new:
            kept.append(1)
        else:
            size = next(axes)
            kept += (
                [] if shrink else [size if from_start and to_end and stride in (1, -1) else None]
            )
    return tuple(own if size is None else size for size, own in zip([*kept, *axes], inferred))


def _with_open_size(wanted: Shape, given: Shape | None) -> Shape | None:
    """Works out the -1 of a Reshape."""
    if given is None or wanted.count(-1) > 1:
        return None
    names = Counter(size for size in given if isinstance(size, str))
    names.subtract(size for size in wanted if isinstance(size, str))
    have, want = (math.prod(s for s in shape if isinstance(s, int)) for shape in (given, wanted))
    left = list(names.elements())
    if min(names.values(), default=0) < 0 or not want or have % want:
        return None
    if left and (len(left) > 1 or have != -want):
        return None
    return tuple((left[0] if left else have // -want) if size == -1 else size for size in wanted)
