"""A case for each fault that has no family of its own. `--quick` runs them all."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfmetal_compat.parity.ops.cases import patterns
from tfmetal_compat.parity.spec import (
    MODES,
    Arguments,
    Call,
    Case,
    Marker,
    indices,
    normal,
    positive,
    scalar,
    uniform,
    untied,
    variable,
    vector,
)

if TYPE_CHECKING:
    import tensorflow as tf

_FEW = [4096]


def cases() -> Iterator[Case]:
    for case in (*_wrong_results(), *_failures()):
        yield replace(case, always=True)


def _case(fault: str, op: str, label: str, arguments: Arguments, **options: Any) -> Case:
    options = {"dtypes": ("float32",), "quick": MODES, **options}
    return Case(f"{op}/{label}", (op,), (Call(op, arguments),), fault=fault, **options)


def _wrong_results() -> Iterator[Case]:
    dense = [
        Call("MatMul", {"a": normal(2, 3), "b": normal(3, 8)}),
        Call("BiasAdd", {"value": Marker.PREVIOUS, "bias": normal(8)}),
        Call("Relu", {"features": Marker.PREVIOUS}),
    ]
    options: dict[str, Any] = {"dtypes": ("float32",), "quick": MODES}
    yield patterns.chain("dense layer", dense, fault="fused_relu_dropped", **options)

    row = {"begin": [1], "end": [2], "strides": [1], "shrink_axis_mask": 1}
    backward = {"shape": [3, 2, 2, 3, 2], **row, "dy": normal(2, 2, 3, 2)}
    yield _case("slice_gradient", "StridedSliceGrad", "row of rank 5", backward)

    plane = {"strides": [1, 1, 1, 1], "padding": "VALID"}
    wide = {"input": normal(1, 1, 2, 1), "filter": normal(1, 1, 1, 65_537), **plane}
    yield _case("conv_wide_channels", "Conv2D", "65,537 filters", wide, rounding="terms")

    yield _case("sort_negative_zero", "TopKV2", "sort", {"input": untied(33), "k": 33})
    yield _case("tanh_nan", "Tanh", "saturated", {"x": uniform(-100, 100, 64)})

    product = {"a": normal(4, 4), "b": normal(4, 4)}
    yield _case("matmul_late", "MatMul", "later calls", product, rounding="terms", repeats=32)

    draw = {"shape": _FEW, "dtype": Marker.DTYPE}
    again = _case("random_repeat", "RandomUniform", "again", draw, distribution=("uniform",))
    yield replace(again, calls=again.calls * 3, repeats=2)

    op = "RandomStandardNormal"
    seeded = _case("seeded_random_repeat", op, "seeded", {}, distribution=("normal",), repeats=2)
    draws = ({"shape": _FEW, "dtype": Marker.DTYPE, "seed": 5, "seed2": n} for n in (1, 2, 3))
    yield replace(seeded, calls=tuple(Call(op, each) for each in draws))

    state = variable(indices(1000, 3, dtype="int64"))
    skip = {"resource": state, "alg": 1, "delta": scalar(37, "uint64")}
    yield _case("generator_stale", "RngReadAndSkip", "of a generator", skip, dtypes=("int64",))


def _failures() -> Iterator[Case]:
    op = "StatelessRandomUniformIntV2"
    common = {"shape": _FEW, "counter": vector([0, 0], "uint64"), "alg": 1}
    bounds = {"minval": scalar(0), "maxval": scalar(10)}
    calls = tuple(Call(op, {**common, "key": vector([k], "uint64"), **bounds}) for k in (1, 1, 2))
    bounded = _case("integer_random", op, "bounded", {}, distribution=("integers", 0, 10))
    yield replace(bounded, calls=calls, dtypes=("int32",))

    moments = {name: positive(3) for name in ("scale", "offset", "mean", "variance")}
    volume = {"x": normal(2, 2, 3, 4, 3), **moments, "data_format": "NDHWC"}
    typical: dict[str, Any] = {"rounding": "typical", "slack": 4.0}
    yield _case("batch_norm_rank5", "FusedBatchNormV3", "volume", volume, outputs=3, **typical)

    slots = {name: variable(positive(3)) for name in ("weights", "first", "second")}
    step = Call("adam_after_normalization", {**slots, "x": normal(2, 3, 4, 3)})
    yield Case(
        "unfused adam after batch normalization",
        ("FusedBatchNormGradV3", "Sqrt", "AddV2", "RealDiv", "AssignSubVariableOp"),
        (step,),
        function=adam_after_normalization,
        fault="optimizer_fusion_abort",
        dtypes=("float32",),
        quick=("graph",),
        **typical,
    )

    # Raw, these are `unsupported` on a METAL device. With the fixes on they must agree.
    compiled = Call("compiled_with_xla", {"x": normal(5, 7)})
    options = {"dtypes": ("float32",), "modes": ("graph",), "quick": ("graph",), **typical}
    yield Case("Tanh/jit_compile", ("Tanh",), (compiled,), function=compiled_with_xla, **options)
    first = {"strides": [1] * 5, "padding": "SAME", "data_format": "NCDHW"}
    volume = {"input": normal(1, 2, 3, 4, 5), "filter": normal(2, 2, 2, 2, 3), **first}
    yield _case("", "Conv3D", "channels first", volume, rounding="terms")


def adam_after_normalization(
    weights: tf.Variable, first: tf.Variable, second: tf.Variable, x: tf.Tensor, on_host: bool
) -> None:
    import tensorflow as tf

    with tf.GradientTape() as tape:
        if on_host:
            mean, variance = tf.nn.moments(x, [0, 1, 2])
            y = tf.nn.batch_normalization(x, mean, variance, None, weights, 0.001)
        else:
            y = tf.compat.v1.nn.fused_batch_norm(x, weights, tf.zeros_like(weights))[0]
    gradient = tape.gradient(y, weights, output_gradients=x)
    first.assign_add((gradient - first) * 0.25)
    second.assign_add((tf.square(gradient) - second) * 0.125)
    weights.assign_sub((first * 0.5) / (tf.sqrt(second) + 0.125))


def compiled_with_xla(x: tf.Tensor, on_host: bool) -> tf.Tensor:
    import tensorflow as tf

    return tf.function(lambda x: tf.tanh(x), jit_compile=not on_host, autograph=False)(x)
