"""The filter gradient of a grouped convolution on an empty batch is uninitialised memory."""

import numpy as np
import tensorflow as tf


@tf.function(jit_compile=True)
def filter_gradient(x, w):
    with tf.GradientTape() as tape:
        tape.watch(w)
        y = tf.nn.conv2d(x, w, 1, "VALID")
    return tape.gradient(y, w)


w = tf.ones((3, 3, 1, 3))
for _ in range(5):
    filter_gradient(tf.ones((2, 6, 6, 3)), w)
    np.testing.assert_array_equal(filter_gradient(tf.ones((0, 6, 6, 3)), w), 0)
