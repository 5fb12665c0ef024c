"""An eager reinforcement-learning loop. It prints a digest of all that it computed."""

import hashlib
import sys

import numpy as np
import tensorflow as tf
from tensorflow import keras

STEPS = int(sys.argv[1]) if sys.argv[1:] else 20
keras.utils.set_random_seed(0)
hidden, head = keras.layers.Dense(8, name="hidden"), keras.layers.Dense(2, name="head")


def policy(states):
    features = tf.tanh(hidden(states))  # tanh
    return tf.nn.log_softmax(head(features))


for _ in range(STEPS):
    states = np.random.randn(np.random.randint(3, 6), 3).astype("float32")
    actions = tf.random.categorical(policy(states), 1)[:, 0]
    rewards = (actions.numpy() == (states[:, 0] > 0)).astype("float32") - 0.5
    with tf.GradientTape() as tape:
        chances = tf.exp(policy(states))  # exp
        loss = -tf.reduce_mean(tf.reduce_sum(chances * tf.one_hot(actions, 2), 1) * rewards)
    weights = hidden.trainable_weights + head.trainable_weights
    for weight, gradient in zip(weights, tape.gradient(loss, weights)):
        weight.assign_sub(0.1 * gradient)
print(hashlib.sha256(b"".join(each.numpy().tobytes() for each in weights)).hexdigest())
