"""TensorFlow sees a GPU and picks CTCLossV2, for which only CUDA has a kernel."""

import numpy as np
import tensorflow as tf

logits = np.random.default_rng(0).normal(size=(6, 2, 4)).astype("float32")


def loss(z):
    return tf.nn.ctc_loss(tf.sparse.from_dense([[1, 2], [2, 1]]), z, None, [6, 6], blank_index=0)


with tf.device("CPU"):
    right = loss(logits)
for call in (loss, tf.function(loss)):
    np.testing.assert_allclose(call(logits), right, rtol=1e-4)
