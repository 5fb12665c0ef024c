"""No activation in a graph is lost to the plugin's fusion."""

import pytest

import tfmetal_compat

EVERY_FUSION = [
    "fused_relu_dropped",
    "fused_relu6_dropped",
    "fused_elu_dropped",
    "fused_leaky_relu_dropped",
    "fused_batch_matmul_dropped",
    "fused_conv_dropped",
]
ACTIVATIONS = ["relu", "relu6", "elu", "leaky_relu"]


@pytest.mark.device(faults=EVERY_FUSION)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("producer", ["matmul", "batch_matmul", "conv"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_every_fused_pattern(fixes_off, activation, producer, dtype):
    import numpy as np
    import tensorflow as tf

    random = np.random.default_rng(0)
    shapes = {
        "matmul": [(3, 4), (4, 5)],
        "batch_matmul": [(2, 3, 4), (2, 4, 5)],
        "conv": [(1, 4, 4, 2), (2, 2, 2, 5)],
    }[producer]
    inputs = [tf.constant(3 * random.normal(size=shape), dtype) for shape in (*shapes, (5,))]

    def layer(x, kernel, bias):
        product = tf.nn.conv2d(x, kernel, 1, "SAME") if producer == "conv" else x @ kernel
        return getattr(tf.nn, activation)(tf.nn.bias_add(product, bias))

    expected, function = layer(*inputs).numpy(), tf.function(layer)
    if (producer, activation) != ("batch_matmul", "leaky_relu"):  # No pass fuses this one.
        assert abs(function(*inputs).numpy() - expected).max() > 1
    tfmetal_compat.enable()
    np.testing.assert_allclose(function(*inputs), expected, rtol=2e-3, atol=2e-3)


@pytest.mark.matrix
@pytest.mark.device
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_special_values_and_gradients_are_stock(activation, dtype):
    import numpy as np
    import tensorflow as tf

    from tests.toolbox import stock_cpu

    def with_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = getattr(tf.nn, activation)(x)
        return y, tape.gradient(y, x)

    x = tf.constant([np.nan, -np.inf, -2, -0.0, 0, 3, 6, 7, np.inf], dtype)
    with stock_cpu():
        expected = with_gradient(x)
    y, gradient = tf.function(with_gradient)(x)
    np.testing.assert_allclose(y, expected[0], rtol=1e-3 if dtype == "float16" else 1e-6)
    np.testing.assert_allclose(gradient[1:], expected[1][1:], rtol=1e-3)


@pytest.mark.device
def test_integers_still_run():
    import tensorflow as tf

    relu = tf.function(tf.nn.relu)
    assert relu(tf.constant([-3, 4])).numpy().tolist() == [0, 4]
    assert relu(tf.constant([-3, 4], tf.int64)).numpy().tolist() == [0, 4]


@pytest.mark.device
def test_eager_activations_and_the_rest_of_grappler_are_untouched():
    import tensorflow as tf

    from tests.toolbox import dense_relu, executed_ops, ones
    from tfmetal_compat.runtime import rule_book

    tfmetal_compat.enable(skip=["fusion"])
    before = rule_book.fired["activations"]
    tf.nn.relu(ones())
    assert rule_book.fired["activations"] == before

    def twice(x):
        return dense_relu(x), tf.exp(x) + tf.exp(x), dense_relu(2 * x, tf.identity)

    ops = [op for op, _ in executed_ops(tf.function(twice), ones())]
    assert ops.count("Exp") == 1  # Common subexpressions are still merged,
