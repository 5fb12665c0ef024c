"""What the device test of the plugin's ops runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes.device_checks import Check, tensor
from tfmetal_compat.graph import op_defs, registry
from tfmetal_compat.lowering import normalization, resampling, stand_ins, updates
from tfmetal_compat.runtime.rules import Attributes

_LARGE = (257, 263)  # Some faults show only beyond 65,536 elements.
_SLACK = 4
# How many variables, and the inputs that follow them. None is the gradient.
_UPDATES: dict[str, tuple[int, list[float | None]]] = {
    "ResourceApplyKerasMomentum": (2, [0.5, None, 0.75]),
    "ResourceApplyAdagrad": (2, [0.5, None]),
    "ResourceApplyAdadelta": (3, [0.5, 0.875, 0.125, None]),
    "ResourceApplyRMSProp": (3, [0.5, 0.875, 0.75, 0.125, None]),
    "ResourceApplyCenteredRMSProp": (4, [0.5, 0.875, 0.75, 4.0, None]),
}


def checks() -> Iterator[Check]:
    yield from map(_draws_anew, ("RandomUniform", "RandomStandardNormal", "TruncatedNormal"))
    for layout, shape in ("NHWC", (4, 41, 43, 12)), ("NCHW", (3, 5, 7, 2)), ("NHWC", (9, 1, 1, 5)):
        yield _normalization(layout, shape)
    for op in _UPDATES:
        if registry.has_kernel(op, {"T": tf.float32}):
            for nesterov in (False, True) if "Momentum" in op else (False,):
                yield _update(op, nesterov)
    yield from _stand_ins()
    yield from _resamplings()


def _normal(*shape: int) -> tf.Tensor:
    return tensor(np.random.default_rng(shape).normal(size=shape), "float32")


def _positive(*shape: int, seed: int = 0) -> tf.Tensor:
    return tensor(np.random.default_rng(seed).uniform(0.5, 1.5, shape), "float32")


def _draws_anew(op: str) -> Check:
    def differ() -> tf.Tensor:
        attrs = {"dtype": tf.float32, "seed": 1, "seed2": 2}
        first, second = (op_defs.call(op, attrs, tf.constant([64])).numpy() for _ in range(2))
        return tensor(np.mean(first == second) < 0.5, "bool")

    return Check(op, f"a second draw of {op}", differ, lambda: True, [op])


def _normalization(layout: str, shape: tuple[int, ...]) -> Check:
    x, upstream = _normal(*shape), _positive(*shape)
    vectors = [_positive(shape[layout.index("C")], seed=seed) for seed in range(4)]
    attrs = {"data_format": layout, "epsilon": 1e-3}

    def with_gradients(forward: Callable[..., list[tf.Tensor]], dtype: str) -> list[tf.Tensor]:
        inputs = [tensor(each, dtype) for each in (x, *vectors)]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = list(forward(attrs, *inputs))
            loss = outputs[0] * outputs[0] * tensor(upstream, dtype)
        return [*outputs[:3], *tape.gradient(loss, inputs[:3])]

    op = "FusedBatchNormV3"
    fused = partial(with_gradients, partial(op_defs.call, op), "float32")
    return Check(op, op, fused, partial(with_gradients, normalization.forward, "float64"), [op], 8)


def _update(op: str, nesterov: bool) -> Check:
    count, settings = _UPDATES[op]
    values = [_positive(*_LARGE, seed=seed) for seed in range(count)]
    rest = [_normal(*_LARGE) if item is None else tensor(item, "float32") for item in settings]
    attrs = {"use_nesterov": True} if nesterov else {}

    def compute() -> list[tf.Tensor]:
        variables = [tf.Variable(value) for value in values]
        op_defs.call(op, attrs, *(variable.handle for variable in variables), *rest)
        return [variable.read_value() for variable in variables]

    flags = updates.Settings(tf.sqrt, tf.maximum, {"use_nesterov": nesterov, "update_slots": True})
    return Check(op, op, compute, partial(updates.FORMULAS[op], flags, *values, *rest), [op])


def _stand_ins() -> Iterator[Check]:
    x, axis = _normal(*_LARGE), tf.constant(1)
    special = tensor([np.nan, np.inf, -np.inf, 0, 3e38], "float32")
    flags = tensor([[True, True], [True, False], [False, False]], "bool")
    heads = [_normal(2, 97, 3, 8), _normal(2, 127, 3, 8)]
    samples: list[tuple[str, str, Attributes, list[tf.Tensor]]] = [
        ("Einsum", "BatchMatMulV2", {"equation": "aecd,abcd->acbe"}, heads),
        ("Einsum", "MatMul", {"equation": "abcd,cde->abe"}, [heads[0], _normal(3, 8, 367)]),
        ("Pack", "ConcatV2", {"axis": 1}, [x, _positive(*_LARGE)]),
        ("Unpack", "Split", {"axis": 0, "num": 2}, [_normal(2, *_LARGE)]),
        *((op, "Abs", {}, [special]) for op in ("IsFinite", "IsInf", "IsNan")),
        *((op, "Sum", {"keep_dims": False}, [flags, axis]) for op in ("All", "Any")),
        *((op, op, {"output_type": tf.int64}, [x, axis]) for op in ("ArgMax", "ArgMin")),
        *((op, "Mul", {}, [_positive(*_LARGE), x]) for op in ("SqrtGrad", "ReciprocalGrad")),
        ("Erfc", "Erf", {}, [x]),
    ]
    for op, engine, attrs, inputs in samples:
        stock = partial(
            op_defs.call, op, attrs, *([inputs] if op in ("Einsum", "Pack") else inputs)
        )
        yield Check(
            op, op, partial(stand_ins.STAND_INS[op], attrs, *inputs), stock, [engine], _SLACK
        )


def _resamplings() -> Iterator[Check]:
    x, widths = _normal(6, 65, 67, 3), tf.constant([[1, 2], [0, 2]])
    lowerings: list[tuple[str, str, Callable[[], tf.Tensor], list[object]]] = [
        ("ReverseV2", "StridedSlice", partial(stand_ins.reverse, x, [1]), [[1]]),
        (
            "SpaceToBatchND",
            "Transpose",
            partial(resampling.space_to_batch, x, [2, 3], widths),
            [[2, 3], widths],
        ),
        (
            "BatchToSpaceND",
            "Transpose",
            partial(resampling.batch_to_space, x, [2, 3], widths),
            [[2, 3], widths],
        ),
        (
            "ResizeNearestNeighbor",
            "GatherV2",
            partial(resampling.resize_nearest, {}, x, [70, 9]),
            [[70, 9]],
        ),
    ]
    for op, original in (
        ("ResizeBilinear", _normal(6, 9, 30, 3)),
        ("ResizeNearestNeighbor", [9, 30]),
    ):
        gradient = partial(resampling.resize_gradient, op, {}, x, [9, 30])
        lowerings.append((f"{op}Grad", "BatchMatMulV2", gradient, [original]))
    for op, engine, compute, rest in lowerings:
        yield Check(op, op, compute, partial(op_defs.call, op, {}, x, *rest), [engine], _SLACK)
