"""Two calls with equal shapes and one thing changed, which a cache of kernels may confuse.

No other case has these shapes, so the first call is the one that fills such a cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from tfmetal_compat.parity.spec import (
    Arguments,
    Call,
    Case,
    indices,
    normal,
    positive,
    scalar,
    unique_indices,
    untied,
    variable,
)

if TYPE_CHECKING:
    import tensorflow as tf

_SQUARE, _IMAGE = normal(11, 11), untied(1, 11, 11, 3)
_PLANE = {"strides": [1, 1, 1, 1], "padding": "SAME"}
_WINDOW = {"ksize": [1, 2, 2, 1], **_PLANE}
_MOMENTS = {name: positive(3) for name in ("scale", "offset", "mean", "variance")}
_NORMALIZED = {"x": normal(1, 11, 11, 3, scale=0.01), **_MOMENTS}
_ROWS = {"resource": variable(_SQUARE), "updates": normal(3, 11)}
_TINY = scalar(1e-7), scalar(3e-7)

# An op, the arguments of both calls, the argument that changes, and its two values.
_PAIRS: list[tuple[str, Arguments, str, object, object]] = [
    ("FusedBatchNormV3", _NORMALIZED, "epsilon", 1e-3, 1e-2),
    ("FusedBatchNormV3", {**_NORMALIZED, "x": normal(2, 11, 11, 3)}, "is_training", True, False),
    ("Fill", {"dims": [11, 13]}, "value", *_TINY),
    ("PadV2", {"input": _SQUARE, "paddings": [[1, 0], [0, 2]]}, "constant_values", *_TINY),
    ("Pad", {"input": _SQUARE}, "paddings", [[1, 0], [0, 2]], [[0, 1], [2, 0]]),
    ("Range", {"limit": scalar(1.05e-6), "delta": scalar(1e-7)}, "start", scalar(0), scalar(2e-8)),
    ("LeakyRelu", {"features": _SQUARE}, "alpha", 1e-7, 3e-7),
    ("MatMul", {"a": _SQUARE, "b": _SQUARE}, "transpose_a", False, True),
    ("BatchMatMulV2", {"x": normal(2, 11, 11), "y": _SQUARE}, "adj_y", False, True),
    (
        "Conv2D",
        {"input": _IMAGE, "filter": normal(2, 2, 3, 2), **_PLANE},
        "padding",
        "VALID",
        "SAME",
    ),
    ("MaxPool", {"input": _IMAGE, **_WINDOW}, "ksize", [1, 2, 3, 1], [1, 3, 2, 1]),
    ("AvgPool", {"value": _IMAGE, **_WINDOW}, "ksize", [1, 2, 3, 1], [1, 3, 2, 1]),
    ("BiasAdd", {"value": normal(2, 11, 1, 11), "bias": normal(11)}, "data_format", "NCHW", "NHWC"),
    ("ResizeBilinear", {"images": _IMAGE, "size": [13, 17]}, "half_pixel_centers", False, True),
    ("Sum", {"input": _SQUARE}, "axis", 0, 1),
    ("Mean", {"input": _SQUARE}, "axis", 0, 1),
    ("Cumsum", {"x": _SQUARE, "axis": 0}, "reverse", False, True),
    ("Transpose", {"x": normal(11, 11, 11)}, "perm", [0, 2, 1], [2, 1, 0]),
    ("ConcatV2", {"values": [_SQUARE, _SQUARE]}, "axis", 0, 1),
    ("GatherV2", {"params": _SQUARE, "indices": indices(11, 11)}, "axis", 0, 1),
    ("Slice", {"input": _SQUARE, "size": [5, 5]}, "begin", [0, 1], [1, 0]),
    ("Cast", {"x": _SQUARE}, "DstT", "float16", "int32"),
    (
        "ResourceScatterUpdate",
        _ROWS,
        "indices",
        unique_indices(11, 3),
        replace(unique_indices(11, 3), dtype="int64"),
    ),
]
_FAULTS = {"FusedBatchNormV3/epsilon": "batch_norm_epsilon", "Fill/value": "fill_collision"}
_NOTHING_CANCELS = ("Fill", "PadV2", "Range", "LeakyRelu")
_OPTIONS: Arguments = {"dtypes": ("float32",), "modes": ("eager",), "is_pair": True}


def cases() -> Iterator[Case]:
    for op, shared, name, *values in _PAIRS:
        fault = _FAULTS.get(f"{op}/{name}", "")
        yield Case(
            f"{op}/twice with another {name}",
            (op,),
            tuple(Call(op, {**shared, name: value}) for value in values),
            rounding="own" if op in _NOTHING_CANCELS else "typical",
            slack=4.0,
            outputs=1,
            fault=fault,
            quick=("eager",) if fault else (),
            **_OPTIONS,
        )
    dense = {"x": normal(11, 13), "kernel": normal(13, 11), "bias": normal(11)}
    yield Case(
        "MatMul+BiasAdd/in float32 after float16",
        ("MatMul", "BiasAdd"),
        (Call("in_two_precisions", dense),),
        function=in_two_precisions,
        rounding="typical",
        slack=4.0,
        fault="fused_dtype_collision",
        **_OPTIONS,
    )
    slots = {f"slot{number}": variable(positive(11)) for number in range(6)}
    schedule = {"steps": variable(scalar(2, "int64")), "rate": variable(scalar(0.01))}
    yield Case(
        "unfused adam/in two different graphs",
        ("Sqrt", "AddV2", "RealDiv", "AssignSubVariableOp"),
        (Call("in_two_graphs", {**slots, **schedule, "gradient": normal(11)}),),
        function=in_two_graphs,
        rounding="typical",
        slack=4.0,
        fault="second_adam_abort",
        **_OPTIONS,
    )


def in_two_precisions(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, on_host: bool) -> tf.Tensor:
    import tensorflow as tf

    dense = tf.function(lambda x, kernel, bias: tf.nn.bias_add(x @ kernel, bias), autograph=False)
    dense(*(tf.cast(tensor, "float16") for tensor in (x, kernel, bias)))
    return dense(x, kernel, bias)


def in_two_graphs(
    gradient: tf.Tensor, steps: tf.Variable, rate: tf.Variable, on_host: bool, **held: tf.Variable
) -> None:
    """Adam as Keras 2 spells it, first for one variable and then for two."""
    import tensorflow as tf

    def adam(gradient: tf.Tensor, slots: list[list[tf.Variable]]) -> None:
        for weights, first, second in slots:
            gradient = tf.tanh(gradient)
            step = tf.cast(steps + 1, weights.dtype)
            powers = [tf.pow(tf.cast(beta, weights.dtype), step) for beta in (0.9, 0.999)]
            alpha = rate * tf.sqrt(1 - powers[1]) / (1 - powers[0])
            first.assign_add((gradient - first) * (1 - 0.9))
            second.assign_add((tf.square(gradient) - second) * (1 - 0.999))
            weights.assign_sub((first * alpha) / (tf.sqrt(second) + 1e-7))

    first, second = list(held.values())[:3], list(held.values())[3:]
    for slots in ([first], [first, second]):
        tf.function(adam, autograph=False)(gradient, slots)
