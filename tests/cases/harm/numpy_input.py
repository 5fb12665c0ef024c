"""Leaving the eager fast path changes how a float64 array is converted."""

import numpy as np
import tensorflow as tf

w = tf.Variable(tf.ones((2, 2, 2, 1, 1)))
y = tf.nn.conv3d(np.ones((1, 2, 2, 2, 1)), w, [1] * 5, "VALID")
assert y.numpy().item() == 8
