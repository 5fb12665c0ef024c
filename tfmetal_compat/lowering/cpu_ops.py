"""Raw ops as the CPU can run them: in any layout, and in float64 where a reference needs it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfmetal_compat.graph import op_defs
from tfmetal_compat.lowering import layouts, normalization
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
        wide = [tf.cast(value, tf.float64) for value in given]
        return normalization.forward(arguments, *wide)[:3]
    if op == "FusedBatchNormGradV3" and arguments["x"].dtype == tf.float64:
        given = (arguments.pop(name) for name in op_defs.parameters(op)[:5])
        return normalization.backward(arguments, *(tf.cast(x, tf.float64) for x in given))[:3]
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
