"""Raw ops as the CPU can run them: in any layout, and in float64 where a reference needs it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

_CHANNELS_LAST_ONLY = ("Conv", "Depthwise", "MaxPool", "AvgPool", "DepthToSpace", "SpaceToDepth")
_NEVER_DILATED = ("Conv2DBackprop", "Depthwise")  # The CPU refuses a dilation, or ignores it.
_FILTERS = ("filter", "filter_sizes")
_SIZES = ("input_sizes", "orig_input_shape")
_PER_AXIS = ("strides", "ksize", "dilations", "explicit_paddings")


class CpuOps:
    """Stands in for `tf.raw_ops`."""

    def __getattr__(self, op: str) -> Callable[..., Any]:
        return functools.partial(call, op)


def call(op: str, /, **arguments: Any) -> Any:
    if op == "FusedBatchNormV3" and arguments["x"].dtype == tf.float64:
        given = (arguments.pop(name) for name in ("x", "scale", "offset", "mean", "variance"))
        return batch_norm(*(tf.cast(value, tf.float64) for value in given), **arguments)[:3]
    if op == "TopK":  # Newer CPU kernels refuse the old op.
        return tf.raw_ops.TopKV2(**arguments)
    if arguments.get("data_format") in ("NCHW", "NCDHW") and op.startswith(_CHANNELS_LAST_ONLY):
        return _in_channels_last(op, arguments)
    if op.startswith(_NEVER_DILATED) and max(arguments.get("dilations", [1])) > 1:
        return _undilated(op, arguments)
    return getattr(tf.raw_ops, op)(**arguments)


def _undilated(op: str, arguments: dict[str, Any]) -> Any:
    """A dilated filter is a larger one with zeros between its taps."""
    _, *rates, _ = arguments["dilations"]
    plain = {**arguments, "dilations": [1, 1, 1, 1]}
    sizes = arguments["filter_sizes"] if "filter_sizes" in plain else tf.shape(plain["filter"])
    height, width, inputs, outputs = tf.unstack(sizes, 4)
    spans = [(height - 1) * rates[0] + 1, (width - 1) * rates[1] + 1]
    if "filter_sizes" in plain:
        plain["filter_sizes"] = tf.stack([*spans, inputs, outputs])
        return call(op, **plain)[:: rates[0], :: rates[1]]
    gaps = [[0, 0], [0, rates[0] - 1], [0, 0], [0, rates[1] - 1], [0, 0]]
    taps = tf.pad(tf.reshape(plain["filter"], [height, 1, width, 1, inputs * outputs]), gaps)
    spread = tf.reshape(taps, [height * rates[0], width * rates[1], inputs, outputs])
    return call(op, **{**plain, "filter": spread[: spans[0], : spans[1]]})


def _in_channels_last(op: str, arguments: dict[str, Any]) -> Any:
    layout = arguments["data_format"]
    order = [0, *range(2, len(layout)), 1]
    moved = {**arguments, "data_format": "".join(layout[axis] for axis in order)}
    for name, value in arguments.items():
        if name in _SIZES:
            moved[name] = tf.gather(value, order)
        elif name in _PER_AXIS:
            each = len(value) // len(order)
            moved[name] = [n for axis in order for n in value[axis * each : (axis + 1) * each]]
        elif tf.is_tensor(value) and name not in _FILTERS:
            moved[name] = tf.transpose(value, order)
    result = call(op, **moved)
    if "BackpropFilter" in op:
        return result
    return tf.transpose(result, [order.index(axis) for axis in range(len(order))])


def batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any,
    variance: Any,
    data_format: str = "NHWC",
    is_training: bool = True,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    **_types: Any,
) -> list[Any]:
    """The output, the running mean and variance, and the mean and variance that were used."""
    mean, variance = tf.stop_gradient(mean), tf.stop_gradient(variance)
    channel = data_format.index("C")
    kept = [mean, variance]
    if is_training:
        mean, variance = tf.nn.moments(x, [axis for axis in range(x.shape.rank) if axis != channel])
        count = x.shape.num_elements() // x.shape[channel]
        batch = [mean, variance * count / max(count - 1, 1)]
        share = exponential_avg_factor
        kept = batch if share == 1 else [old + share * (new - old) for old, new in zip(kept, batch)]
    shape = [-1 if axis == channel else 1 for axis in range(x.shape.rank)]
    factor = tf.reshape(scale * tf.math.rsqrt(variance + epsilon), shape)
    y = (x - tf.reshape(mean, shape)) * factor + tf.reshape(offset, shape)
    return [y, *kept, mean, variance]
