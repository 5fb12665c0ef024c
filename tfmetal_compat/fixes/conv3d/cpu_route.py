"""The 3-D ops on the CPU, whose kernels refuse channels-first, dilation and 16-bit pooling."""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.fixes.conv3d import convolvers
from tfmetal_compat.fixes.conv3d.geometry import Window
from tfmetal_compat.graph import op_defs
from tfmetal_compat.lowering import layouts
from tfmetal_compat.runtime.rules import Attributes, Op

CONVOLUTIONS = convolvers.OPS[5]
POOLS = ("MaxPool3D", "MaxPool3DGrad", "MaxPool3DGradGrad", "AvgPool3D", "AvgPool3DGrad")
OPS = (*CONVOLUTIONS, *POOLS)
_SHORT_FLOATS = (tf.float16, tf.bfloat16)


def is_refused(op: Op) -> bool:
    """Whether the op is sound, yet the CPU's kernel would raise."""
    attrs = op.attrs()
    refused = layouts.is_channels_first(op) or _is_dilated(attrs) or _lacks_kernel(op)
    return refused and is_well_formed(attrs)


def is_well_formed(attrs: Attributes) -> bool:
    """False for attributes that TensorFlow rejects on any device. Its own error says it best."""
    given = [attrs[name] for name in ("strides", "dilations", "ksize") if name in attrs]
    channels = 1 if attrs["data_format"] == "NCDHW" else 4
    return attrs["padding"] in ("SAME", "VALID") and all(
        len(values) == 5 and min(values) >= 1 and values[0] == values[channels] == 1
        for values in given
    )


def lower(op: Op, *inputs: tf.Tensor) -> tf.Tensor:
    if not _lacks_kernel(op):
        return layouts.lower(op, *inputs, run=run)
    wide = [tf.cast(each, tf.float32) if each.dtype.is_floating else each for each in inputs]
    return tf.cast(layouts.lower(op, *wide, run=run), op.attr("T"))


def run(op_type: str, attrs: Attributes, *inputs: tf.Tensor) -> tf.Tensor:
    """A channels-last op."""
    if _is_dilated(attrs):
        return convolvers.apply(convolvers.Dilated(Window.of(attrs)), op_type, inputs, [None] * 5)
    return op_defs.call(op_type, attrs, *inputs)


def _is_dilated(attrs: Attributes) -> bool:
    return any(dilation > 1 for dilation in attrs.get("dilations", ()))


def _lacks_kernel(op: Op) -> bool:
    return op.attr("T") in (_SHORT_FLOATS if op.type in POOLS else (tf.bfloat16,))
