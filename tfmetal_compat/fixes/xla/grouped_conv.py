"""Grouped convolutions, whose gradients exist in XLA and cuDNN alone."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from tfmetal_compat.fixes.xla import depthwise
from tfmetal_compat.lowering.cpu import compiled_on_cpu
from tfmetal_compat.runtime.rules import Op, Rule

_FORWARD = ("Conv2D", "Conv3D")
_INPUT_GRADIENT = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
_FILTER_GRADIENT = ("Conv2DBackpropFilter", "Conv3DBackpropFilterV2")


class _Grouping(NamedTuple):
    groups: int
    kernel_shape: Any


def _channel_axis(op: Op) -> int:
    return 1 if op.attr("data_format").startswith("NC") else -1


def _grouping(op: Op) -> _Grouping | None:
    """None if it shows only at run time."""
    image = op.output_shape() if op.type in _INPUT_GRADIENT else op.input_shape(0)
    kernel = op.output_shape() if op.type in _FILTER_GRADIENT else op.input_shape(1)
    channels = image[_channel_axis(op)] if image.rank else None
    if not (channels and kernel.is_fully_defined() and kernel[-2]):
        return None
    return _Grouping(channels // kernel[-2], kernel)


def _may_be_grouped(op: Op) -> bool:
    if not op.lost_xla:
        return False
    grouping = _grouping(op)
    return grouping is None or grouping.groups > 1


def _lower(op: Op, *inputs: tf.Tensor) -> tf.Tensor:
    grouping = _grouping(op)
    if grouping is None:
        return _decided_at_run_time(op, *inputs)
    if grouping.kernel_shape[-2] > 1:
        return _group_by_group(op, grouping.groups, *inputs)
    geometry = depthwise.Geometry.of(op, grouping.groups, grouping.kernel_shape[0])
    if op.type in _FORWARD:
        return depthwise.forward(geometry, *inputs)
    if op.type in _INPUT_GRADIENT:
        return depthwise.input_gradient(geometry, *inputs)
    return depthwise.filter_gradient(geometry, *inputs)


def _group_by_group(op: Op, groups: int, *inputs: tf.Tensor) -> tf.Tensor:
    axis = _channel_axis(op)

    def parts(index: int, along: int, holds_sizes: bool = False) -> list[tf.Tensor]:
        if not holds_sizes:
            return list(tf.split(inputs[index], groups, along))
        divisors = [1] * len(op.attr("strides"))
        divisors[along] = groups
        return [inputs[index] // divisors] * groups

    split = [
        parts(0, axis, holds_sizes=op.type in _INPUT_GRADIENT),
        parts(1, -1, holds_sizes=op.type in _FILTER_GRADIENT),
        *([] if op.type in _FORWARD else [parts(2, axis)]),
    ]
    results = [op.rerun(*group)[0] for group in zip(*split)]
    return tf.concat(results, -1 if op.type in _FILTER_GRADIENT else axis)


def _decided_at_run_time(op: Op, *inputs: tf.Tensor) -> tf.Tensor:
    image = inputs[0] if op.type in _INPUT_GRADIENT else tf.shape(inputs[0])
    kernel = inputs[1] if op.type in _FILTER_GRADIENT else tf.shape(inputs[1])
    return tf.cond(
        tf.cast(image[_channel_axis(op)], tf.int32) > kernel[-2],
        lambda: compiled_on_cpu(op, *inputs),
        lambda: op.rerun(*inputs),
    )


RULES = (
    Rule(
        (*_FORWARD, *_INPUT_GRADIENT, *_FILTER_GRADIENT),
        _lower,
        when=_may_be_grouped,
        eager=False,
        static_shapes=True,
    ),
)
