"""A function that takes batches from tf.data and calls Python. It prints each side effect."""

import sys

import numpy as np
import tensorflow as tf

STEPS = int(sys.argv[1]) if sys.argv[1:] else 20
tf.random.set_seed(0)
rng, drawn, rewarded = np.random.default_rng(0), [], []
weight = tf.Variable(tf.random.normal([3, 2]))


def samples():
    for number in range(8 * STEPS):
        drawn.append(number)
        yield rng.normal(size=3).astype("float32")


def reward(x):
    rewarded.append(float(x.sum()))
    return np.float32(len(rewarded) % 3 + 1)


@tf.function
def step(batches):
    for _ in tf.range(2):
        x = next(batches)
        with tf.GradientTape() as tape:
            y = tf.tanh(tf.nn.dropout(x, 0.1) @ weight)  # tanh
            loss = tf.reduce_mean(tf.exp(y))  # exp
        weight.assign_sub(
            0.01 * tf.numpy_function(reward, [x], tf.float32) * tape.gradient(loss, weight)
        )
    tf.print(loss, output_stream=sys.stdout)


data = tf.data.Dataset.from_generator(samples, output_signature=tf.TensorSpec([3]))
batches = iter(data.shuffle(8).batch(4).prefetch(1))
for _ in range(STEPS):
    step(batches)
print(len(drawn), rewarded, weight.numpy().tobytes().hex())
