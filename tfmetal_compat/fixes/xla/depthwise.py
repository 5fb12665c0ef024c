"""A convolution with one channel in each group, as depthwise ops.

The kernel keeps the grouped convolution's shape, `[*window, 1, outputs]`.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tfmetal_compat.runtime.rules import Op


class Geometry(NamedTuple):
    channels: int
    depth: int  # The kernel's first dimension.
    channels_first: bool
    strides: list[int]  # These three hold the spatial dimensions alone.
    dilations: list[int]
    explicit_paddings: list[list[int]]
    padding: str
    attrs: dict[str, object]  # For DepthwiseConv2dNative.

    @classmethod
    def of(cls, op: Op, channels: int, depth: int) -> Geometry:
        attrs = {name: value for name, value in op.attrs().items() if name != "use_cudnn_on_gpu"}
        first = attrs["data_format"].startswith("NC")
        spatial = slice(2, None) if first else slice(1, -1)
        flat = attrs.get("explicit_paddings", [])
        pairs = [flat[i : i + 2] for i in range(0, len(flat), 2)]
        strides, dilations = attrs["strides"][spatial], attrs["dilations"][spatial]
        return cls(
            channels, depth, first, strides, dilations, pairs[spatial], attrs["padding"], attrs
        )

    @property
    def is_native(self) -> bool:
        """Whether one depthwise op does it: that knows two equal strides and no dilation."""
        return self.dilations == [1, 1] and self.strides[0] == self.strides[1]


def forward(geometry: Geometry, image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    if not geometry.is_native:
        return _general(geometry, image, kernel)
    kernel = tf.reshape(kernel, _depthwise_sizes(geometry, tf.shape(kernel)))
    return tf.raw_ops.DepthwiseConv2dNative(input=image, filter=kernel, **geometry.attrs)


def input_gradient(
    geometry: Geometry, image_sizes: tf.Tensor, kernel: tf.Tensor, upstream: tf.Tensor
) -> tf.Tensor:
    if not geometry.is_native:
        image = tf.zeros(image_sizes, kernel.dtype)  # The op is linear, so any point will do.
        return tf.gradients(_general(geometry, image, kernel), image, upstream)
    kernel = tf.reshape(kernel, _depthwise_sizes(geometry, tf.shape(kernel)))
    return tf.raw_ops.DepthwiseConv2dNativeBackpropInput(
        input_sizes=image_sizes, filter=kernel, out_backprop=upstream, **geometry.attrs
    )


def filter_gradient(
    geometry: Geometry, image: tf.Tensor, kernel_sizes: tf.Tensor, upstream: tf.Tensor
) -> tf.Tensor:
    if not geometry.is_native:
        kernel = tf.zeros(kernel_sizes, image.dtype)
        return tf.gradients(_general(geometry, image, kernel), kernel, upstream)
    gradient = tf.raw_ops.DepthwiseConv2dNativeBackpropFilter(
        input=image,
        filter_sizes=_depthwise_sizes(geometry, kernel_sizes),
        out_backprop=upstream,
        **geometry.attrs,
    )
    # For an empty batch the kernel leaves its result unset.
    return tf.where(
        tf.size(image) > 0, tf.reshape(gradient, kernel_sizes), tf.zeros([], image.dtype)
    )


def _depthwise_sizes(geometry: Geometry, sizes: tf.Tensor) -> tf.Tensor:
    return tf.stack([sizes[0], sizes[1], geometry.channels, sizes[3] // geometry.channels])


def _general(geometry: Geometry, image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Pads, convolves with stride 1, and keeps every n-th result."""
    rank = len(geometry.strides) + 2
    if geometry.channels_first:
        image = tf.transpose(image, [0, *range(2, rank), 1])
    image = tf.pad(image, [[0, 0], *_paddings(geometry, image, kernel), [0, 0]])
    result = (_planes if rank == 4 else _volumes)(geometry, image, kernel)
    if max(geometry.strides) > 1:
        result = result[(slice(None), *(slice(None, None, step) for step in geometry.strides))]
    return (
        tf.transpose(result, [0, rank - 1, *range(1, rank - 1)])
        if geometry.channels_first
        else result
    )


def _paddings(geometry: Geometry, image: tf.Tensor, kernel: tf.Tensor) -> list[list[tf.Tensor]]:
    if geometry.padding != "SAME":
        return geometry.explicit_paddings or [[0, 0]] * len(geometry.strides)
    paddings = []
    for axis, (stride, dilation) in enumerate(zip(geometry.strides, geometry.dilations)):
        span = (tf.shape(kernel)[axis] - 1) * dilation + 1
        total = tf.maximum(span - 1 - (tf.shape(image)[axis + 1] - 1) % stride, 0)
        paddings.append([total // 2, total - total // 2])
    return paddings


def _planes(geometry: Geometry, image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    kernel = tf.reshape(kernel, _depthwise_sizes(geometry, tf.shape(kernel)))
    return tf.nn.depthwise_conv2d(
        image, kernel, [1] * 4, "VALID", dilations=geometry.dilations[-2:]
    )


def _volumes(geometry: Geometry, image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """One 2-D op for each step of the kernel's depth, with the depth folded into the batch."""
    layers, dilation = tf.unstack(kernel, geometry.depth), geometry.dilations[0]
    batch, depth, height, width, channels = tf.unstack(tf.shape(image), 5)
    depth -= (len(layers) - 1) * dilation
    terms = []
    for index, layer in enumerate(layers):
        shifted = tf.slice(image, [0, index * dilation, 0, 0, 0], [-1, depth, -1, -1, -1])
        folded = tf.reshape(shifted, [batch * depth, height, width, channels])
        terms.append(_planes(geometry, folded, layer))
    total = tf.add_n(terms)
    return tf.reshape(total, tf.concat([[batch, depth], tf.shape(total)[1:]], 0))
