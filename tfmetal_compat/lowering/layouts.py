"""Runs a channels-first op of any rank in channels-last, between two transposes.

TensorFlow's CPU kernels take channels-last alone. As a rule:

    Rule(["MaxPool"], layouts.lower, when=layouts.is_channels_first)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import tensorflow as tf

from tfmetal_compat.graph import op_defs
from tfmetal_compat.runtime.rules import Attributes, Op

Run = Callable[..., tf.Tensor]
T = TypeVar("T")
CHANNELS_LAST = {"NCHW": "NHWC", "NCDHW": "NDHWC"}

# Of each op's inputs and outputs: "i" is an image, "s" an image's sizes, "-" has no layout.
_ROLES = {
    ("i-", "i"): ["Conv2D", "Conv3D", "DepthwiseConv2dNative"],
    ("s-i", "i"): [
        "Conv2DBackpropInput",
        "Conv3DBackpropInputV2",
        "DepthwiseConv2dNativeBackpropInput",
    ],
    ("i-i", "-"): [
        "Conv2DBackpropFilter",
        "Conv3DBackpropFilterV2",
        "DepthwiseConv2dNativeBackpropFilter",
    ],
    ("i", "i"): ["AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", "DepthToSpace", "SpaceToDepth"],
    ("si", "i"): ["AvgPoolGrad", "AvgPool3DGrad"],
    ("iii", "i"): ["MaxPoolGrad", "MaxPoolGradGrad", "MaxPool3DGrad", "MaxPool3DGradGrad"],
    ("iss", "i"): ["MaxPoolV2"],
    ("iiiss", "i"): ["MaxPoolGradV2", "MaxPoolGradGradV2"],
}
ROLES = {name: roles for roles, names in _ROLES.items() for name in names}


def is_channels_first(op: Op) -> bool:
    return op.attr("data_format") in CHANNELS_LAST


def last_order(values: Sequence[T]) -> list[T]:
    """Reorders one value for each axis from channels-first to channels-last."""
    return [values[0], *values[2:], values[1]]


def to_last(image: tf.Tensor, rank: int) -> tf.Tensor:
    return tf.transpose(image, last_order(range(rank)))


def to_first(image: tf.Tensor, rank: int) -> tf.Tensor:
    return tf.transpose(image, [0, rank - 1, *range(1, rank - 1)])


def last_attrs(attrs: Attributes) -> Attributes:
    """The attributes of the same op in channels-last."""
    if attrs["data_format"] not in CHANNELS_LAST:
        return attrs
    moved = {**attrs, "data_format": CHANNELS_LAST[attrs["data_format"]]}
    for name in ("strides", "dilations", "ksize"):
        if attrs.get(name):
            moved[name] = last_order(attrs[name])
    pads = attrs.get("explicit_paddings")
    if pads:
        moved["explicit_paddings"] = [*pads[:2], *pads[4:], *pads[2:4]]
    return moved


def lower(op: Op, *inputs: tf.Tensor, run: Run = op_defs.call) -> tf.Tensor:
    return in_channels_last(op.type, op.attrs(), *inputs, run=run)


def in_channels_last(op: str, attrs: Attributes, *inputs: tf.Tensor, run: Run) -> tf.Tensor:
    """The op's result, from `run(op, attrs, *inputs)`, which sees channels-last alone."""
    if attrs.get("data_format") not in CHANNELS_LAST:
        return run(op, attrs, *inputs)
    rank = len(attrs["data_format"])
    input_roles, output_role = ROLES[op]
    moved = [_TO_LAST[role](tensor, rank) for role, tensor in zip(input_roles, inputs)]
    result = run(op, last_attrs(attrs), *moved)
    return to_first(result, rank) if output_role == "i" else result


def _sizes_to_last(sizes: tf.Tensor, rank: int) -> tf.Tensor:
    if sizes.shape == [2]:  # Conv2DBackpropInput also takes the height and the width alone.
        return sizes
    return tf.stack(last_order(tf.unstack(sizes, rank)))


_TO_LAST = {"i": to_last, "s": _sizes_to_last, "-": lambda tensor, rank: tensor}
