"""Chains that a graph pass may fuse, and optimizer steps made of many small ops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfmetal_compat.parity.spec import (
    FLOATS,
    MODES,
    SMALL_SHAPE,
    Arguments,
    Call,
    Case,
    Marker,
    Shape,
    normal,
    positive,
    variable,
)

if TYPE_CHECKING:
    import tensorflow as tf

    from tfmetal_compat.parity.spec import Input

_PLANE: Arguments = {"strides": [1, 1, 1, 1], "padding": "SAME"}
_CHANNELS = 9
_NORMALIZED = 12  # A fused batch normalization takes channels in fours.


def _spread(*shape: int) -> Input:
    return normal(*shape, scale=2.0)  # The sums then pass Relu6's knee.


def _image(shape: Shape, kernel: Shape, **attributes: object) -> Arguments:
    return {"input": _spread(*shape), "filter": normal(*kernel), **_PLANE, **attributes}


# The ops that begin a chain, by sample. Each gives _CHANNELS channels.
_HEADS: dict[str, dict[str, Arguments]] = {
    "MatMul": {
        "small": {"a": _spread(5, 7), "b": normal(7, 9)},
        "transposed": {"a": _spread(5, 7), "b": normal(9, 7), "transpose_b": True},
        "large": {"a": _spread(7289, 7), "b": normal(7, 9)},
    },
    "BatchMatMulV2": {
        "small": {"x": _spread(2, 5, 7), "y": normal(7, 9)},
        "large": {"x": _spread(2, 3647, 7), "y": normal(7, 9)},
    },
    "Conv2D": {
        "small": _image((2, 5, 7, 3), (2, 2, 3, 9)),
        "NCHW": _image((2, 3, 5, 7), (2, 2, 3, 9), data_format="NCHW"),
        "large": _image((1, 83, 89, 3), (2, 1, 3, 9)),
    },
    "DepthwiseConv2dNative": {"small": _image((2, 5, 7, 9), (3, 3, 9, 1))},
}
_ACTIVATIONS = ("Relu", "Relu6", "Elu", "LeakyRelu")
_RARER_ACTIVATIONS = ("Tanh", "Sigmoid", "Selu", "Softplus")
_KERNELS = {
    "MatMul": ("_FusedMatMul",),
    "BatchMatMulV2": ("_FusedBatchMatMulV2",),
    "Conv2D": ("_FusedConv2D",),
}


def cases() -> Iterator[Case]:
    for head, samples in _HEADS.items():
        for label, arguments in samples.items():
            yield from _after_product(Call(head, arguments), label)
    yield from _around_normalization()
    for bias in ("BiasAdd", "AddV2"):
        calls = [_bias(bias, "NHWC", _spread(5, _CHANNELS)), _activation("Relu")]
        yield chain("small", calls)
    for function, ops in _UPDATES:
        slots = {name: variable(positive(*SMALL_SHAPE)) for name in ("weights", "first", "second")}
        call = Call(function.__name__, {**slots, "gradient": normal(*SMALL_SHAPE)})
        yield Case(
            function.__name__.replace("_", " "),
            ops,
            (call,),
            function=function,
            rounding="typical",
            slack=4.0,
            repeats=3,
        )


def chain(label: str, calls: list[Call], **options: Any) -> Case:
    ops = tuple(call.op for call in calls)
    name = f"{'+'.join(ops)}/{label}"
    return Case(name, ops, tuple(calls), rounding="typical", slack=3.0, **options)


def _after_product(head: Call, label: str) -> Iterator[Case]:
    layout = head.arguments.get("data_format", "NHWC")
    usual = label == "small"
    if usual:
        yield chain(label, [head, _activation("Relu")])
    for bias in ("BiasAdd", "AddV2") if usual else ("BiasAdd",):
        calls = [head, _bias(bias, layout, Marker.PREVIOUS)]
        options: dict[str, Any] = {
            "reaches": _KERNELS.get(head.op, ()) if bias == "BiasAdd" else (),
            "dtypes": FLOATS if usual and bias == "BiasAdd" else FLOATS[:1],
            "modes": MODES if usual and bias == "BiasAdd" else ("graph",),
            "quick": ("graph",) if usual and (bias == "BiasAdd" or head.op == "MatMul") else (),
        }
        yield chain(label, calls, repeats=32 if usual else 1, **options)
        rarer = _RARER_ACTIVATIONS if usual and options["reaches"] else ()
        for name in (*_ACTIVATIONS, *rarer):
            case = chain(label, [*calls, _activation(name)], **options)
            yield case
            if usual and options["reaches"] and name in _ACTIVATIONS:
                # In half precision a sum may round across the activation's corner.
                name = f"{case.name}/gradient"
                yield replace(case, name=name, gradient=True, dtypes=FLOATS[:1], quick=())


def _around_normalization() -> Iterator[Case]:
    image = (2, 5, 7, _NORMALIZED)
    convolution, relu = (
        Call("Conv2D", _image((2, 5, 7, 3), (2, 2, 3, _NORMALIZED))),
        _activation("Relu"),
    )
    shortcut = Call("AddV2", {"x": Marker.PREVIOUS, "y": normal(*image)})
    for label, training in (("small", False), ("training", True)):
        first = _normalization(_spread(*image), training)
        later = _normalization(Marker.PREVIOUS, training)
        yield chain(label, [first, relu], reaches=("_FusedBatchNormEx",))
        yield chain(label, [first, shortcut, relu], reaches=("_FusedBatchNormEx",))
        yield chain(label, [convolution, later], outputs=1)
        yield chain(label, [convolution, later, relu])
    large = _normalization(_spread(1, 83, 89, _NORMALIZED), training=True)
    yield chain("large", [large, relu], reaches=("_FusedBatchNormEx",), dtypes=FLOATS[:1])
    # Not every graph pass makes this kernel from the chains above.
    for label, shape in (("small", image), ("large", (1, 83, 89, _NORMALIZED))):
        arguments = _normalization(_spread(*shape), training=False).arguments
        yield Case(
            f"_FusedBatchNormEx/{label}",
            ("FusedBatchNormV3", "Relu"),
            (Call("fused_normalization", arguments),),
            function=fused_normalization,
            rounding="typical",
            slack=3.0,
            dtypes=FLOATS[:2],
            modes=("graph",),
            reaches=("_FusedBatchNormEx",),
            raw_only=True,
        )


def _bias(op: str, layout: str, value: object) -> Call:
    if op == "AddV2":
        return Call(op, {"x": value, "y": normal(_CHANNELS)})
    layouts = {"data_format": layout} if layout == "NCHW" else {}
    return Call(op, {"value": value, "bias": normal(_CHANNELS), **layouts})


def _activation(op: str) -> Call:
    slope = {"alpha": 0.3} if op == "LeakyRelu" else {}
    return Call(op, {"x" if op in ("Tanh", "Sigmoid") else "features": Marker.PREVIOUS, **slope})


def _normalization(x: Any, training: bool) -> Call:
    any_sign, above_zero = (replace(f(_NORMALIZED), dtype="float32") for f in (normal, positive))
    moments = {"scale": above_zero, "offset": any_sign, "mean": any_sign, "variance": above_zero}
    return Call("FusedBatchNormV3", {"x": x, **moments, "is_training": training})


def fused_normalization(
    x: Any,
    scale: tf.Tensor,
    offset: tf.Tensor,
    mean: tf.Tensor,
    variance: tf.Tensor,
    is_training: bool,
    on_host: bool,
) -> tf.Tensor:
    import tensorflow as tf

    if on_host:
        given = (tf.cast(moment, x.dtype) for moment in (mean, variance, offset, scale))
        return tf.nn.relu(tf.nn.batch_normalization(x, *given, 1e-4))
    value = tf.compat.v1.AttrValue
    attributes = {
        "T": value(type=x.dtype.as_datatype_enum),
        "U": value(type=tf.float32.as_datatype_enum),
        "num_side_inputs": value(i=0),
        "is_training": value(b=is_training),
        "activation_mode": value(s=b"Relu"),
    }
    graph, inputs = tf.compat.v1.get_default_graph(), [x, scale, offset, mean, variance]
    return graph.create_op("_FusedBatchNormEx", inputs, name="fused", attrs=attributes).outputs[0]


# These spell each update as Keras does, since a graph pass looks for that very pattern.


def unfused_sgd(
    weights: tf.Variable,
    first: tf.Variable,
    second: tf.Variable,
    gradient: tf.Tensor,
    on_host: bool,
) -> None:
    first.assign(-gradient * 0.5 + first * 0.75)
    weights.assign_add(first)


def unfused_adagrad(
    weights: tf.Variable,
    first: tf.Variable,
    second: tf.Variable,
    gradient: tf.Tensor,
    on_host: bool,
) -> None:
    import tensorflow as tf

    second.assign_add(gradient * gradient)
    weights.assign_sub(0.5 * gradient / tf.sqrt(second + 0.125))


def unfused_rmsprop(
    weights: tf.Variable,
    first: tf.Variable,
    second: tf.Variable,
    gradient: tf.Tensor,
    on_host: bool,
) -> None:
    import tensorflow as tf

    second.assign(0.875 * second + 0.125 * tf.square(gradient))
    weights.assign_add(-(0.5 * gradient * tf.math.rsqrt(second + 0.125)))


def unfused_adam(
    weights: tf.Variable,
    first: tf.Variable,
    second: tf.Variable,
    gradient: tf.Tensor,
    on_host: bool,
) -> None:
    import tensorflow as tf

    first.assign_add((gradient - first) * 0.25)
    second.assign_add((tf.square(gradient) - second) * 0.125)
    weights.assign_sub((first * 0.5) / (tf.sqrt(second) + 0.125))


_UPDATES = [
    (unfused_sgd, ("Mul", "AddV2", "AssignVariableOp")),
    (unfused_adagrad, ("AddV2", "Sqrt", "RealDiv", "AssignSubVariableOp")),
    (unfused_rmsprop, ("Rsqrt", "Mul", "Neg", "AssignAddVariableOp")),
    (unfused_adam, ("Sqrt", "AddV2", "RealDiv", "AssignSubVariableOp")),
]
