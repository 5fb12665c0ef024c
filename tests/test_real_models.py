"""Well-known networks take training steps on the faulty simulator with the CPU's losses."""

import pytest


def mobilenet(keras):
    body = keras.applications.MobileNetV2((32, 32, 3), 0.35, False, None, pooling="avg")
    return keras.Sequential([body, keras.layers.Dense(16, "relu"), keras.layers.Dense(4)])


def convnext(keras):
    body = keras.applications.ConvNeXtTiny(
        include_top=False, weights=None, input_shape=(32, 32, 3), pooling="avg"
    )
    return keras.Sequential([body, keras.layers.Dense(4)])


def transformer(keras):
    layers = keras.layers
    tokens = keras.Input((6,), dtype="int32")
    x = layers.Embedding(20, 16)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, "relu")(x)))
    x = layers.Dense(16, "relu")(layers.GlobalAveragePooling1D()(x))
    return keras.Model(tokens, layers.Dense(4)(x))


@pytest.mark.device
@pytest.mark.parametrize(
    "build",
    [
        pytest.param("transformer", marks=pytest.mark.matrix),
        "mobilenet",
        pytest.param("convnext", marks=pytest.mark.slow),
    ],
)
def test_losses_are_the_cpus(build):
    import numpy as np
    import tensorflow as tf

    from tests.toolbox import stock_cpu

    keras, random = tf.keras, np.random.default_rng(0)
    is_text = build == "transformer"
    x = random.integers(20, size=(8, 6)) if is_text else random.normal(size=(8, 32, 32, 3))
    y = random.integers(4, size=8)

    def losses(model):
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        sgd = keras.optimizers.SGD if hasattr(keras, "ops") else keras.optimizers.legacy.SGD
        # An untrained MobileNet magnifies rounding so much that only tiny steps can be compared.
        rate = {"mobilenet": 1e-6, "convnext": 1e-4}.get(build, 1e-3)
        model.compile(sgd(rate), loss, jit_compile=False)
        return model.fit(x, y, epochs=3, shuffle=False, verbose=0).history["loss"]

    keras.utils.set_random_seed(0)
    with stock_cpu():
        reference = globals()[build](keras)
        weights = reference.get_weights()
        expected = losses(reference)
    model = globals()[build](keras)
    model.set_weights(weights)
    assert expected[-1] < expected[0]
    np.testing.assert_allclose(losses(model), expected, rtol=2e-3)
