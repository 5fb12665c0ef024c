"""Whole 3-D networks: where they run, their transposes, their memory, and the on-device test."""

import numpy as np
import pytest

import tfmetal_compat
from tests import support
from tests.fixes.test_conv3d import OPS_3D, ROUTE


def unet(layers, data_format):
    shared = {"padding": "same", "data_format": data_format}
    first = data_format == "channels_first"
    volume = layers.Input((2, 4, 4, 4) if first else (4, 4, 4, 2))
    skip = layers.Conv3D(3, 3, activation="relu", **shared)(volume)
    x = layers.MaxPooling3D(2, data_format=data_format)(skip)
    x = layers.Conv3D(4, 3, activation="relu", **shared)(x)
    x = layers.Conv3DTranspose(3, 2, strides=2, **shared)(x)
    x = layers.Concatenate(axis=1 if first else -1)([x, skip])
    return volume, layers.Conv3D(1, 1, activation="sigmoid", **shared)(x)


def recurrent(layers, data_format):
    volumes = layers.Input((2, 2, 4, 4, 4) if data_format == "channels_first" else (2, 4, 4, 4, 2))
    return volumes, layers.ConvLSTM3D(2, 2, padding="same", data_format=data_format)(volumes)


def dilated(layers, data_format):
    volume = layers.Input((2, 4, 4, 4) if data_format == "channels_first" else (4, 4, 4, 2))
    x = layers.Conv3D(2, 2, dilation_rate=2, padding="same", data_format=data_format)(volume)
    return volume, layers.AveragePooling3D(3, 2, "same", data_format=data_format)(x)


def compare_layouts(network):
    """Checks a channels-first model against its twin on the CPU. Returns the nodes that ran."""
    import tensorflow as tf

    from tfmetal_compat.fixes import shim
    from tfmetal_compat.graph import recording
    from tfmetal_compat.install import keras_modules

    keras = keras_modules.current()
    keras.utils.set_random_seed(0)

    def loss_and_gradients(model, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(x)))
        return [loss, *tape.gradient(loss, model.trainable_weights)]

    model = keras.Model(*network(keras.layers, "channels_first"))
    x = np.random.default_rng(0).normal(size=(3, *model.input_shape[1:])).astype("float32")
    with shim.fixes_off(), tf.device("/CPU:0"):
        twin = keras.Model(*network(keras.layers, "channels_last"))
        twin.set_weights(model.get_weights())
        expected = loss_and_gradients(twin, tf.constant(np.moveaxis(x, -4, -1)))
    step = tf.function(lambda x: loss_and_gradients(model, x), autograph=False)
    with recording.record() as run:
        found = step.get_concrete_function(tf.TensorSpec(model.input_shape))(tf.constant(x))
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
    return run


@pytest.mark.device
def test_a_unet_runs_on_the_gpu():
    run = compare_layouts(unet)
    assert not OPS_3D.intersection(node.op for node in run.nodes)
    assert {"Conv2D", "Conv2DBackpropInput", "MaxPool"} <= set(run.ops_on("GPU"))
    assert "StridedSliceGrad" not in run.ops_on("GPU")


@pytest.mark.device
@pytest.mark.parametrize("network", ["dilated", pytest.param("recurrent", marks=pytest.mark.slow)])
def test_other_layers_run_on_the_gpu(network):
    run = compare_layouts(globals()[network])
    assert not OPS_3D.intersection(node.op for node in run.nodes)


@pytest.mark.device
def test_the_cpu_route_is_a_setting(fixes_off, monkeypatch):
    monkeypatch.setenv(ROUTE, "cpu")
    tfmetal_compat.enable()
    assert "Conv3D" in compare_layouts(recurrent).ops_on("CPU")


@pytest.mark.device
def test_a_unet_changes_layout_only_at_its_ends(fixes_off, monkeypatch):
    from tfmetal_compat.runtime import transposes

    def count():
        tfmetal_compat.enable()
        return sum(node.op == "Transpose" for node in compare_layouts(unet).nodes)

    monkeypatch.setenv(ROUTE, "cpu")  # On the GPU route, kernels are transposed too.
    assert count() <= 5  # The input, the output, and three in the loss.
    monkeypatch.setattr(transposes, "cancel", lambda view: None)
    assert count() >= 12


@pytest.mark.device
def test_moving_transposes_changes_no_result(fixes_off, monkeypatch):
    """Random graphs over the ops that move, and over some that must not."""
    import random

    import tensorflow as tf

    from tfmetal_compat.fixes import shim

    def conv(x, first):
        kernel = tf.reshape(tf.sin(tf.range(32.0)), [2, 2, 2, 2, 2])
        if first:
            return tf.nn.conv3d(x, kernel, [1] * 5, "SAME", "NCDHW")
        last = tf.nn.conv3d(tf.transpose(x, [0, 2, 3, 4, 1]), kernel, [1] * 5, "SAME")
        return tf.transpose(last, [0, 4, 1, 2, 3])

    steps = [
        lambda a, b: tf.tanh(a) * b,
        lambda a, b: tf.nn.relu(tf.nn.bias_add(a, [0.5, -0.5], "NCHW")),
        lambda a, b: tf.nn.bias_add(a, tf.tanh(b[0, :, 0, 0, 0]), "NHWC"),
        lambda a, b: a * [1.0, 0.5] - 0.25,
        lambda a, b: a + tf.reshape(tf.tanh(b[0, :, 0, 0, 0]), [1, 2, 1, 1, 1]),
        lambda a, b: a * tf.reshape([1.0, 2.0], [1, 1, 2, 1, 1]),
        lambda a, b: tf.slice(tf.concat([a, b], 1), [0, 1, 0, 0, 0], [-1, 2, -1, -1, -1]),
        lambda a, b: tf.slice(tf.concat([a, b], -2), [0, 0, 0, 2, 0], tf.shape(a)),
        lambda a, b: tf.cast(tf.cast(a, tf.float64), tf.float32) + tf.add_n([a, b, a]),
    ]

    def graph(seed, x, first):
        rng = random.Random(seed)
        with tf.GradientTape() as tape:
            tape.watch(x)
            made = [conv(x, first)]
            for _ in range(8):
                made.append(rng.choice(steps)(made[-1], rng.choice([x, *made])))
                if rng.random() < 0.3:
                    made.append(conv(made[-1], first))
        return made[-1], rng.choice(made), tape.gradient(made[-1], x)

    monkeypatch.setenv(ROUTE, "cpu")
    tfmetal_compat.enable()
    x = tf.constant(np.random.default_rng(0).normal(size=(3, 2, 2, 3, 2)), tf.float32)
    for seed in range(8):
        with shim.fixes_off(), tf.device("/CPU:0"):
            expected = graph(seed, x, False)
        traced = tf.function(lambda x: graph(seed, x, True), autograph=False)  # noqa: B023
        found = traced.get_concrete_function(tf.TensorSpec([None, 2, 2, 3, 2]))(x)
        for ours, theirs in zip(found, expected):
            np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.slow
@pytest.mark.device(TF_CPU_ALLOCATOR_USE_BFC="true")  # The one allocator here that counts.
@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize("op", ["Conv3D", "MaxPool3D", "MaxPool3DGrad"])
def test_peak_memory_stays_within_twice_the_ops_own(fixes_off, op, batch, monkeypatch):
    import tensorflow as tf

    from tfmetal_compat.fixes.conv3d import blocks, gpu_route

    attrs = {"strides": [1] * 5, "padding": "SAME", "ksize": [1, 3, 1, 2, 1]}
    volumes = {"MaxPool3DGrad": 3}.get(op, 1)

    def lowered(*inputs):
        kernel = [tf.ones([3, 3, 3, 8, 8])] * (op == "Conv3D")
        return gpu_route.run(op, attrs, *inputs, *kernel, result=None)

    def peak(small_bytes):
        """Over the size of the op's inputs and output."""
        monkeypatch.setattr(blocks, "SMALL_BYTES", small_bytes)
        signature = [tf.TensorSpec([batch, *image.shape[1:]])] * volumes
        function = tf.function(lowered, autograph=False).get_concrete_function(*signature)
        function(*[image] * volumes)
        tf.config.experimental.reset_memory_stats("CPU:0")
        before = tf.config.experimental.get_memory_info("CPU:0")["current"]
        function(*[image] * volumes)
        grown = tf.config.experimental.get_memory_info("CPU:0")["peak"] - before
        return (grown / image.numpy().nbytes + volumes) / (volumes + 1)

    with tf.device("/CPU:0"):
        image = tf.ones([2, 64, 64, 64, 8])
        blocked, whole = peak(0), peak(2**30)
    assert blocked <= 2 and blocked < whole, (blocked, whole)


FAULTY_DEVICE = """
    import tfmetal_compat, tensorflow as tf
    y = tf.nn.conv3d(tf.ones([1, 1, 2, 2, 2]), tf.ones([2, 2, 2, 1, 1]), [1] * 5, "VALID", "NCDHW")
    print(float(tf.reshape(y, [])), tfmetal_compat.status()["fixes"]["conv3d"]["route"])
"""


@pytest.mark.parametrize(
    ("fault", "route", "reason"),
    [
        ("scale:Conv2D", "mixed", "Conv3D differs from the CPU"),
        pytest.param("large:Conv2D", "mixed", "Conv3D differs", marks=pytest.mark.slow),
        pytest.param("abort:Conv2D", "mixed", "SIGABRT", marks=pytest.mark.slow),
    ],
)
def test_a_faulty_device_gets_the_cpu_route(fault, route, reason):
    result = support.script(FAULTY_DEVICE, env=support.simulated([fault]))
    assert result.stdout.split() == ["8.0", route]
    assert reason in result.stderr
