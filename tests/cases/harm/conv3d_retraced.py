"""Conv3D with reduce_retracing: the twin keeps the first variable's shape and is silently wrong."""

import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)
conv = tf.function(lambda x, w: tf.nn.conv3d(x, w, [1] * 5, "SAME"), reduce_retracing=True)
x = tf.constant(rng.normal(size=(1, 6, 6, 6, 2)), "float32")
for kernel in [(2, 2, 2), (3, 1, 1), (1, 3, 1)]:
    w = rng.normal(size=(*kernel, 2, 3)).astype("float32")
    with tf.device("CPU"):
        right = tf.nn.conv3d(x, tf.constant(w), [1] * 5, "SAME")
    np.testing.assert_allclose(conv(x, tf.Variable(w)), right, atol=1e-3, err_msg=str(kernel))
