"""The single ops and the cache collisions that emulation predicts."""

import numpy as np
import pytest

import tfmetal_compat
from tests.fixes.harness import eager_and_graph
from tests.simulator.helpers import assert_all_close, normal, on, with_gradients


def updated(op, slots, **arguments):
    import tensorflow as tf

    variables = {
        name: tf.Variable(abs(normal(5, seed=seed)) + 1) for seed, name in enumerate(slots.split())
    }

    def update(x):
        handles = {name: variable.handle for name, variable in variables.items()}
        getattr(tf.raw_ops, op)(**handles, **arguments, lr=0.5, grad=x)
        return [variable.read_value() for variable in variables.values()]

    return update


def calls():
    """Each makes a function of a vector of five. With True, the raw plugin survives it."""
    import tensorflow as tf

    ops = tf.raw_ops
    adam = {"beta1_power": 0.5, "beta2_power": 0.6, "beta1": 0.7, "beta2": 0.8, "epsilon": 0.1}

    def gathered():
        table = tf.Variable(normal(2, 3))
        return lambda x: ops.ResourceGather(
            resource=table.handle, indices=[[2], [0]], dtype=x.dtype, batch_dims=1
        )

    def scattered(x):
        return [
            tf.scatter_nd(tf.constant([[1]], t), x[:1], tf.constant([3], t))
            for t in ("int32", "int64")
        ]

    def image(x):
        return tf.reshape(x[:4], [1, 1, 1, 4])

    return {
        "steep leaky relu": (True, lambda: lambda x: tf.nn.leaky_relu(x, 1.5)),
        "log1p": (True, lambda: lambda x: tf.math.log1p(x * 1e-9) * 1e9),
        "truncated quotient": (True, lambda: lambda x: ops.TruncateDiv(x=x, y=0.25)),
        "nesterov": (
            True,
            lambda: updated("ResourceApplyAdam", "var m v", use_nesterov=True, **adam),
        ),
        "kept slots": (
            True,
            lambda: updated("ResourceApplyAdagrad", "var accum", update_slots=False),
        ),
        "old concat": (True, lambda: lambda x: ops.Concat(concat_dim=0, values=[x, x])),
        "channel pool": (
            True,
            lambda: lambda x: tf.nn.max_pool(image(x), [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
        ),
        "tiny pads": (
            True,
            lambda: lambda x: [tf.pad(x, [[1, 0]], constant_values=v) * 1e7 for v in (1e-7, 3e-7)],
        ),
        "tiny ranges": (
            True,
            lambda: lambda x: [tf.range(x[0] * v, 3.5)[0] * 1e7 for v in (1e-7, 3e-7)],
        ),
        "batched gather": (False, gathered),
        "two index types": (False, lambda: scattered),
        "reversed vector": (False, lambda: lambda x: x[..., ::-1]),
        "odd bias": (
            False,
            lambda: lambda x: ops.BiasAddGrad(out_backprop=tf.cast(x[None], "float16")),
        ),
        "empty axis": (False, lambda: lambda x: tf.reduce_max(x[:, None][:, :0], 1)),
    }


NAMES = """steep leaky relu, log1p, truncated quotient, nesterov, kept slots, old concat,
channel pool, tiny pads, tiny ranges, batched gather, two index types, reversed vector, odd bias,
empty axis""".replace("\n", " ").split(", ")


def assert_as_on_the_cpu(make, graph):
    import tensorflow as tf

    found = []
    for device in ("GPU", "CPU"):
        with tf.device(device):
            found.append(tf.nest.flatten(on(device, make(), normal(5), graph=graph)))
    assert_all_close(*found, 1e-5)


@pytest.mark.device
@pytest.mark.apple
@pytest.mark.parametrize("name", NAMES)
def test_the_op_is_right_after_the_import(fixes_off, release, name):
    import tensorflow as tf

    shows, make = calls()[name]
    if shows and release:
        with pytest.raises((AssertionError, tf.errors.OpError)):
            assert_as_on_the_cpu(make, graph=False)
    tfmetal_compat.enable()
    for graph in (False, True):
        assert_as_on_the_cpu(make, graph)


@pytest.mark.apple
def test_a_dilated_depthwise_convolution(fixes_off):
    import tensorflow as tf

    def raw(x, w):
        return tf.raw_ops.DepthwiseConv2dNative(
            input=x, filter=w, strides=[1] * 4, padding="SAME", dilations=[1, 2, 2, 1]
        )

    inputs = normal(1, 5, 5, 2), normal(3, 3, 2, 1)
    stock = with_gradients(
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME", dilations=[2, 2])
    )
    expected = on("CPU", stock, *inputs)
    assert not np.allclose(on("GPU", raw, *inputs), expected[0], atol=1e-3)
    tfmetal_compat.enable()
    assert_all_close(on("GPU", with_gradients(raw), *inputs), expected, 1e-3)


@pytest.mark.device
@pytest.mark.apple
@eager_and_graph
@pytest.mark.parametrize("training", [True, False])
def test_each_batch_normalization_keeps_its_epsilon(training, graph):
    import tensorflow as tf

    x, (scale, offset, mean, variance) = normal(2, 3, 1, 7) / 100, abs(normal(4, 7, seed=1)) / 1000

    for epsilon in (1e-3, 2e-5, 2.04e-5):

        def norm(*inputs, epsilon=epsilon):
            return tf.compat.v1.nn.fused_batch_norm(
                *inputs, mean, variance, epsilon, "NHWC", training, None, 0.5
            )

        def everything(*inputs):
            return [
                *norm(*inputs)[1 : 1 + 2 * training],
                *with_gradients(lambda *x: tf.sin(norm(*x)[0]))(*inputs),
            ]

        inputs = x, scale * 1000, offset
        assert_all_close(
            on("GPU", everything, *inputs, graph=graph), on("CPU", everything, *inputs), 5e-4
        )
