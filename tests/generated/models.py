"""Random Keras models, trained for a few steps with a random optimizer and options."""

import random

import numpy as np

from tfmetal_compat.fixes.adamw import classes
from tfmetal_compat.install import keras_modules

OPTIMIZERS = {
    "sgd": [{}, {"momentum": 0.9}, {"momentum": 0.5, "nesterov": True}],
    "rmsprop": [{}, {"momentum": 0.5}, {"centered": True}, {"centered": True, "momentum": 0.5}],
    "adam": [{}, {"amsgrad": True}],
    "adamw": [{}, {"amsgrad": True}],
    "adagrad": [{}, {"initial_accumulator_value": 0.01}],
    **{name: [{}] for name in ("adadelta", "adamax", "nadam", "ftrl", "adafactor", "lion")},
}
SHARED_OPTIONS = [
    *({}, {}, {"clipnorm": 0.1}, {"clipvalue": 0.05}, {"global_clipnorm": 0.1}),
    *({"weight_decay": 0.1}, {"use_ema": True}),
]
# They divide a gradient by its own size, so one that is only rounding noise takes a whole step.
_SCALE_FREE = ("lion", "adafactor")


def make_optimizer(keras, name, options):
    made = classes.current(keras)[name]
    if name in ("rmsprop", "adam", "adamw", "adamax", "nadam"):
        options = {"epsilon": 1e-3, **options}
    if not keras_modules.is_keras3(keras):
        options = {"jit_compile": False, **options}
    return made(learning_rate=0.01, **options)


def _blocks(layers, choose):
    """Each maps a batch of sequences to another."""
    activation = choose.choice(["relu", "gelu", "swish", "elu", "tanh", "softplus", "sigmoid"])
    recurrent = choose.choice([layers.LSTM, layers.GRU, layers.SimpleRNN])

    def as_image(x, *inner):
        x = layers.Reshape((x.shape[1], 1, x.shape[2]))(x)
        for layer in inner:
            x = layer(x)
        return layers.Reshape((-1, x.shape[3]))(x)

    return [
        lambda x: layers.Dense(6, activation)(x),
        lambda x: layers.Conv1D(4, 2, padding="causal", dilation_rate=2, activation=activation)(x),
        lambda x: layers.LayerNormalization()(layers.Dense(16, activation)(x)),
        lambda x: x + layers.MultiHeadAttention(2, 3, use_bias=False)(x, x),
        lambda x: layers.BatchNormalization(epsilon=choose.choice([1e-3, 1e-2]))(x),
        lambda x: recurrent(4, return_sequences=True, go_backwards=choose.random() < 0.3)(x),
        lambda x: layers.Bidirectional(recurrent(3, return_sequences=True))(x),
        lambda x: as_image(
            x, layers.Conv2D(3, (2, 1), activation=activation), layers.AvgPool2D((2, 1), 1)
        ),
        lambda x: as_image(
            x, layers.DepthwiseConv2D(1, use_bias=False), layers.BatchNormalization()
        ),
        lambda x: as_image(
            x, layers.UpSampling2D((2, 1), interpolation=choose.choice(["nearest", "bilinear"]))
        ),
    ]


def run(seed):
    """The weights and the predictions after `fit`, and their tolerance."""
    keras, choose, rng = keras_modules.current(), random.Random(seed), np.random.default_rng(seed)
    layers = keras.layers
    name = choose.choice([name for name in OPTIMIZERS if name in classes.current(keras)])
    if choose.random() < 0.3:
        data, inputs = rng.integers(0, 9, (7, 8)), keras.Input((8,), dtype="int32")
        x = layers.Embedding(9, 4)(inputs)
    else:
        data = rng.normal(size=(7, 8, 3)).astype("float32")
        x = inputs = keras.Input((8, 3))
    for _ in range(0 if name in _SCALE_FREE else choose.randint(1, 2)):
        x = choose.choice(_blocks(layers, choose))(x)
    model = keras.Model(inputs, layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(x)))
    trained = {id(weight) for weight in model.trainable_weights}
    for weight in model.weights:
        weight.assign(
            rng.uniform(*((-0.5, 0.5) if id(weight) in trained else (0.5, 1)), weight.shape)
        )
    options = {**choose.choice(OPTIMIZERS[name]), **choose.choice(SHARED_OPTIONS)}
    model.compile(
        make_optimizer(keras, name, options),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
    )
    history = model.fit(
        data, rng.integers(0, 3, 7), batch_size=4, epochs=2, shuffle=False, verbose=0
    )
    return [history.history["loss"], *model.get_weights(), model(data)], 1e-3
