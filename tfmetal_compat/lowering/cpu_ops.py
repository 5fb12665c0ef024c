"""Raw ops as the CPU can run them: in any layout, and in float64 where a reference needs it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfmetal_compat.graph import op_defs
from tfmetal_compat.lowering import layouts
from tfmetal_compat.runtime.rules import Attributes

_NEVER_DILATED = ("Conv2DBackprop", "Depthwise")  # The CPU refuses a dilation, or ignores it.


class CpuOps:
    """Stands in for `tf.raw_ops`."""

    def __getattr__(self, op: str) -> Callable[..., tf.Tensor]:
        return functools.partial(call, op)


def call(op: str, /, **arguments: Any) -> tf.Tensor:
    """As `tf.raw_ops` takes its arguments."""
    if op == "FusedBatchNormV3" and arguments["x"].dtype == tf.float64:
        given = (arguments.pop(name) for name in ("x", "scale", "offset", "mean", "variance"))
        return batch_norm(*(tf.cast(value, tf.float64) for value in given), **arguments)[:3]
    if op == "TopK":  # Newer CPU kernels refuse the old op.
        return tf.raw_ops.TopKV2(**arguments)
    if op not in layouts.ROLES:
        return getattr(tf.raw_ops, op)(**arguments)
    names = op_defs.parameters(op)[: len(layouts.ROLES[op][0])]
    inputs = [tf.convert_to_tensor(arguments.pop(name)) for name in names]
    return run(op, arguments, *inputs)


def run(op: str, attrs: Attributes, *inputs: tf.Tensor) -> tf.Tensor:
    """An image op in any layout, with any dilation."""
    return layouts.in_channels_last(op, attrs, *inputs, run=_undilated)


def _undilated(op: str, attrs: Attributes, *inputs: tf.Tensor) -> tf.Tensor:
    """A dilated filter is a larger one with zeros between its taps."""
    if not op.startswith(_NEVER_DILATED) or max(attrs.get("dilations", [1])) == 1:
        return op_defs.call(op, attrs, *inputs)
    _, *rates, _ = attrs["dilations"]
    plain, (first, kernel, *rest) = {**attrs, "dilations": [1, 1, 1, 1]}, inputs
    gives_kernel = op.endswith("Filter")
    height, width, sources, outputs = tf.unstack(kernel if gives_kernel else tf.shape(kernel), 4)
    spans = [(height - 1) * rates[0] + 1, (width - 1) * rates[1] + 1]
    if gives_kernel:
        sizes = tf.stack([*spans, sources, outputs])
        return op_defs.call(op, plain, first, sizes, *rest)[:: rates[0], :: rates[1]]
    gaps = [[0, 0], [0, rates[0] - 1], [0, 0], [0, rates[1] - 1], [0, 0]]
    taps = tf.pad(tf.reshape(kernel, [height, 1, width, 1, sources * outputs]), gaps)
    spread = tf.reshape(taps, [height * rates[0], width * rates[1], sources, outputs])
    return op_defs.call(op, plain, first, spread[: spans[0], : spans[1]], *rest)


def batch_norm(
    x: tf.Tensor,
    scale: tf.Tensor,
    offset: tf.Tensor,
    mean: tf.Tensor,
    variance: tf.Tensor,
    data_format: str = "NHWC",
    is_training: bool = True,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    **_types: object,
) -> list[tf.Tensor]:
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
