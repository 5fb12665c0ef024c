"""A GAN with its own train_step, trained by `fit`. It prints a digest of all that it computed."""

import hashlib
import sys

import numpy as np
import tensorflow as tf
from tensorflow import keras

STEPS = int(sys.argv[1]) if sys.argv[1:] else 20
keras.utils.set_random_seed(0)
Adam = keras.optimizers.legacy.Adam if tf.__version__ < "2.12" else keras.optimizers.Adam


def network(name, inputs, outputs):
    hidden = keras.layers.Dense(16, "relu", name=f"{name}_hidden")  # layer
    layers = [
        keras.Input((inputs,)),
        hidden,
        keras.layers.Dropout(0.1),
        keras.layers.Dense(outputs),
    ]
    return keras.Sequential(layers, name=name)


class GAN(keras.Model):
    def __init__(self):
        super().__init__()
        self.generator, self.critic = network("generator", 4, 2), network("critic", 2, 1)
        self.adams = Adam(1e-3), Adam(1e-3)

    def call(self, x):
        return self.critic(x)

    def train_step(self, real):
        noise = tf.random.normal([tf.shape(real)[0], 4])
        with tf.GradientTape(persistent=True) as tape:
            made = self.generator(noise, training=True)  # generator
            fake = tf.tanh(made)  # tanh
            scores = self.critic(tf.concat([real, fake], 0), training=True)
            on_real, on_fake = tf.split(scores, 2)
            losses = tf.reduce_mean(tf.exp(-on_fake)), tf.reduce_mean(on_fake - on_real)  # exp
        for adam, loss, part in zip(self.adams, losses, (self.generator, self.critic)):
            weights = part.trainable_weights
            adam.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return {"generator": losses[0], "critic": losses[1]}


gan = GAN()
gan.compile(Adam())
gan.fit(np.random.randn(8 * STEPS, 2).astype("float32"), batch_size=8, verbose=0)
weights = gan.generator.get_weights() + gan.critic.get_weights()
print(hashlib.sha256(b"".join(each.tobytes() for each in weights)).hexdigest())
