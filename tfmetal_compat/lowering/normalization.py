"""Fused batch normalization and its gradient, from plain ops."""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.runtime.rules import Attributes


class _Moments:
    """Those of the batch in training, and the given ones otherwise."""

    def __init__(
        self, attrs: Attributes, x: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor
    ) -> None:
        layout = attrs.get("data_format", "NHWC")
        self.axes = [axis for axis, letter in enumerate(layout) if letter != "C"]
        self._shape = [-1 if letter == "C" else 1 for letter in layout]
        self.is_training = attrs.get("is_training", True)
        if self.is_training:
            mean, variance = tf.nn.moments(x, self.axes)
        self.mean, self.variance = mean, variance
        self.count = tf.cast(tf.size(x) // tf.size(mean), x.dtype)
        self.inverse_spread = tf.math.rsqrt(variance + attrs.get("epsilon", 1e-4))
        self.normalized = (x - self.spread(mean)) * self.spread(self.inverse_spread)

    def spread(self, by_channel: tf.Tensor) -> tf.Tensor:
        return tf.reshape(by_channel, self._shape)


def forward(attrs: Attributes, image: tf.Tensor, *vectors: tf.Tensor) -> list[tf.Tensor]:
    """The outputs of FusedBatchNormV3."""
    scale, offset = vectors[:2]
    running = [tf.stop_gradient(vector) for vector in vectors[2:]]
    moments = _Moments(attrs, tf.cast(image, scale.dtype), *running)
    if moments.is_training:
        unbiased = moments.variance * moments.count / tf.maximum(moments.count - 1, 1)
        batch, share = [moments.mean, unbiased], attrs.get("exponential_avg_factor", 1.0)
        pairs = zip(running, batch)
        running = batch if share == 1 else [old + share * (new - old) for old, new in pairs]
    y = moments.normalized * moments.spread(scale) + moments.spread(offset)
    return [tf.cast(y, image.dtype), *running, moments.mean, moments.variance, scale[:0]]


def backward(
    attrs: Attributes, upstream: tf.Tensor, image: tf.Tensor, scale: tf.Tensor, *saved: tf.Tensor
) -> list[tf.Tensor]:
    """The outputs of FusedBatchNormGradV3. In training it ignores what the forward op saved."""
    d_y = tf.cast(upstream, scale.dtype)
    moments = _Moments(attrs, tf.cast(image, scale.dtype), *saved[:2])
    d_scale = tf.reduce_sum(d_y * moments.normalized, moments.axes)
    d_offset = tf.reduce_sum(d_y, moments.axes)
    if moments.is_training:
        through_moments = moments.spread(d_offset) + moments.normalized * moments.spread(d_scale)
        d_y -= through_moments / moments.count
    d_x = d_y * moments.spread(scale * moments.inverse_spread)
    return [tf.cast(d_x, image.dtype), d_scale, d_offset, scale[:0], scale[:0]]
