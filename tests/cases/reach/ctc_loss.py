"""An op without a GPU kernel inside a loop's body does not fall back to the CPU. Keras 3."""

import keras
import numpy as np
import tensorflow as tf

labels = np.array([[1, 2]], "int32")
logits = np.random.default_rng(0).normal(size=(1, 6, 4)).astype("float32")


def step(z):
    with tf.GradientTape() as tape:
        tape.watch(z)
        loss = keras.losses.CTC()(labels, z)
    return loss, tape.gradient(loss, z)


with tf.device("CPU"):
    right = step(tf.constant(logits))
for found, wanted in zip(tf.function(step)(tf.constant(logits)), right):
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
