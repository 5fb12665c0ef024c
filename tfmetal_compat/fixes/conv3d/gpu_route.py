"""The 3-D ops on the GPU, through 2-D ops that the plugin has."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes.conv3d import blocks, channels, convolvers
from tfmetal_compat.fixes.conv3d.geometry import Window, larger
from tfmetal_compat.fixes.conv3d.pooling import Pool
from tfmetal_compat.lowering import layouts
from tfmetal_compat.lowering.sizes import known, listed_sizes, sizes_of
from tfmetal_compat.runtime.rules import Attributes, Op

# Each op, and the one that does most of its work here.
ENGINES = {
    **dict(zip(convolvers.OPS[5], convolvers.OPS[4])),
    "MaxPool3D": "MaxPool",
    "MaxPool3DGrad": "GatherV2",
    "AvgPool3D": "AvgPool",
    "AvgPool3DGrad": "AvgPoolGrad",
}
_FORWARD = ("Conv3D", "MaxPool3D", "AvgPool3D")
# Where the image's, the kernel's and the gradient's shapes are among an op's inputs.
_SHAPES = {
    "Conv3D": (0, 1, None),
    "Conv3DBackpropInputV2": (0, 1, 2),
    "Conv3DBackpropFilterV2": (0, 1, 2),
    "MaxPool3D": (0, None, None),
    "MaxPool3DGrad": (0, None, 2),
    "AvgPool3D": (0, None, None),
    "AvgPool3DGrad": (0, None, 1),
}
# The input that lists the result's sizes.
_SIZES = {"Conv3DBackpropInputV2": 0, "Conv3DBackpropFilterV2": 1, "AvgPool3DGrad": 0}

Shape = Sequence[Any]  # None stands for an unknown size.


def fits(op: Op) -> bool:
    """Whether the op's shapes suit this route. Unsound ones are left to TensorFlow's own error."""
    attrs = layouts.last_attrs(op.attrs())
    shapes = [None if index is None else _shape(op, index) for index in _SHAPES[op.type]]
    if any(shape is not None and (len(shape) != 5 or 0 in shape) for shape in shapes):
        return False
    image, kernel, grad = shapes
    assert image is not None
    if layouts.is_channels_first(op):
        image, grad = layouts.last_order(image), grad and layouts.last_order(grad)
    if kernel and None not in (image[4], kernel[3]) and image[4] != kernel[3]:
        return False  # Unequal channels mean groups.
    if any((size or 0) > blocks.MAX_DIMENSION for size in image[2 : 4 if kernel else 5]):
        return False
    axes = Window.of(attrs).axes(image, kernel or attrs["ksize"][1:4])
    if op.type == "Conv3DBackpropInputV2" and axes[0].window is None and axes[0].stride > 1:
        return False
    outputs = [axis.outputs if known(axis.size, axis.window) else None for axis in axes]
    if any(size is not None and size < 1 for size in [*image, *outputs]):
        return False
    result = tf.TensorShape([image[0], *outputs, kernel[4] if kernel else image[4]])
    return result.is_compatible_with(grad)


def lower(op: Op, *inputs: tf.Tensor) -> tf.Tensor:
    result = _shape(op, _SIZES[op.type]) if op.type in _SIZES else [None] * 5
    if layouts.is_channels_first(op) and layouts.ROLES[op.type][1] == "i":
        result = layouts.last_order(result)
    return layouts.lower(op, *inputs, run=functools.partial(run, result=result))


def run(op_type: str, attrs: Attributes, *inputs: tf.Tensor, result: Shape) -> tf.Tensor:
    """A channels-last op. `result` is what is known of the sizes that an input lists."""
    window, first, rest = Window.of(attrs), inputs[0], inputs[1:]
    if op_type in _FORWARD and window.padding == "SAME":
        extent = sizes_of(rest[0], 5) if rest else attrs["ksize"][1:4]
        first = _skip_as_the_cpu_does(first, window, extent)
    if op_type in convolvers.OPS[5]:
        kernel = result if op_type == "Conv3DBackpropFilterV2" else sizes_of(rest[0], 5)
        return convolvers.apply(
            channels.for_kernel(window, kernel), op_type, [first, *rest], result
        )
    if op_type == "AvgPool3DGrad":
        return Pool(attrs, listed_sizes(first, result)).average_gradient(*rest)
    method = {"MaxPool3D": Pool.maximum, "AvgPool3D": Pool.average}.get(op_type)
    pool = Pool(attrs, sizes_of(first, 5))
    return method(pool, first) if method else pool.maximum_gradient(first, *rest)


def _shape(op: Op, index: int) -> list[Any]:
    if _SIZES.get(op.type) == index and op.eager:
        return np.asarray(op.constant(index)).ravel().tolist()
    shape = op.output_shape() if _SIZES.get(op.type) == index else op.input_shape(index)
    return [None] * 5 if shape.rank is None else shape.as_list()


def _skip_as_the_cpu_does(image: tf.Tensor, window: Window, extent: Shape) -> tf.Tensor:
    """Where SAME windows leave planes over, TensorFlow's 3-D CPU kernels centre the windows.

    Its 2-D kernels start at the edge. A script must keep computing what it did on the CPU.
    """
    gaps = [stride - (size if known(size) else 1) for stride, size in zip(window.strides, extent)]
    if max(window.dilations) > 1 or max(gaps) < 2:
        return image
    axes = window.axes(sizes_of(image, 5), extent)
    spare = [axis.size - (axis.outputs - 1) * axis.stride - axis.window for axis in axes]
    return image[(slice(None), *(slice(larger(count, 0) // 2, None) for count in spare))]
