"""Without faults, the device computes what the CPU does."""

import random

import pytest

from tests.simulator.helpers import assert_all_close, faults, normal, on, with_gradients
from tfmetal_compat.simulator.registry import kernel_ops

pytestmark = pytest.mark.device


def registered(device_type):
    from tensorflow.python.framework import kernels

    return [k for k in kernels.get_all_registered_kernels().kernel if k.device_type == device_type]


def need_variable_kernels():
    if not any(kernel.op == "ResourceGather" for kernel in registered("GPU")):
        pytest.skip("this TensorFlow does not let a plugin reach variables")


@pytest.mark.matrix
def test_it_has_apples_kernels_and_no_float64(fixes_off):
    import tensorflow as tf

    assert tf.config.list_physical_devices("GPU")
    need_variable_kernels()
    types = {}
    for kernel in registered("GPU"):
        found = {t for c in kernel.constraint for t in c.allowed_values.list.type}
        types.setdefault(kernel.op, set()).update(map(tf.as_dtype, found))
    plumbing = {kernel.op for kernel in registered("DEFAULT")}  # TensorFlow's own, for any device.
    others = {op for op in types if tf.float32 in types[op]} - plumbing - set(kernel_ops())
    assert {op for op in others if not op.startswith(("TfMetalCompat", "Ref", "Ragged"))} == set()
    assert set(kernel_ops()) <= set(types)
    assert not any(tf.float64 in types[op] for op in ("Mul", "MatMul", "Conv2D", "Sum"))
    assert types["Mul"] >= {tf.float32, tf.float16, tf.bfloat16}
    assert types["ResourceApplyAdam"] == {tf.float32}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_arithmetic_runs_there_in_each_type(fixes_off, dtype):
    import tensorflow as tf

    def compute(x):
        y = tf.tanh(tf.matmul(*[tf.cast(x, dtype)] * 2))
        return y.device, tf.cast(y, "float32").numpy().tolist()

    with tf.device("CPU"):
        _, expected = compute(normal(5, 5))
    device, actual = compute(normal(5, 5))
    assert "GPU" in device and actual == expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_layers_in_a_graph(fixes_off, dtype):
    import tensorflow as tf

    def layers(x):
        x = tf.cast(x, dtype)
        image = tf.nn.conv2d(x[None, None], x[None, None], 1, "SAME")
        return [tf.cast(tf.nn.relu6(tf.nn.bias_add(y, x[0])), "float32") for y in (image, x @ x)]

    x = normal(4, 4)
    with faults():
        assert_all_close(on("GPU", layers, x, graph=True), on("CPU", layers, x), 0)


@pytest.mark.parametrize("seed", range(4))
def test_channels_first_and_dilated_convolutions_with_gradients(fixes_off, seed):
    import tensorflow as tf

    choose = random.Random(seed).choice
    dilations, padding = [choose([1, 2]), choose([2, 3])], choose(["SAME", "VALID"])
    x, w = normal(2, 3, 9, 10, seed=seed), normal(choose([1, 3]), 2, 3, 4, seed=seed + 9)

    def direct(x, w):
        return tf.nn.conv2d(x, w, 1, padding, "NCHW", dilations)

    def through_batches(x, w):
        y = tf.nn.convolution(tf.transpose(x, [0, 2, 3, 1]), w, 1, padding, dilations=dilations)
        return tf.transpose(y, [0, 3, 1, 2])

    expected = on("CPU", with_gradients(through_batches), x, w)
    assert_all_close(on("GPU", with_gradients(direct), x, w), expected, 1e-3)


@pytest.mark.parametrize("pool", ["max_pool2d", "avg_pool2d"])
def test_channels_first_pooling(fixes_off, pool):
    import tensorflow as tf

    def pooled(layout):
        return with_gradients(lambda x: getattr(tf.nn, pool)(x, [2, 3], [1, 2], "SAME", layout))

    x = normal(2, 5, 7, 3)
    expected = [array.transpose(0, 3, 1, 2) for array in on("CPU", pooled("NHWC"), x)]
    assert_all_close(on("GPU", pooled("NCHW"), x.transpose(0, 3, 1, 2)), expected)


@pytest.mark.matrix
def test_updates_of_variables(fixes_off):
    import tensorflow as tf

    def update(step):
        w, m, v = (tf.Variable(abs(normal(4, 3, seed=seed))) for seed in range(3))
        before = w.read_value()
        w.assign_add(step).assign_sub(step * step)
        w.scatter_add(tf.IndexedSlices(step[:2], [3, 3])).scatter_nd_update([[0, 1]], [7.0])
        tf.raw_ops.ResourceApplyGradientDescent(var=w.handle, alpha=0.3, delta=step)
        rates = {"beta1_power": 0.8, "beta2_power": 0.9, "lr": 0.1, "beta1": 0.9, "beta2": 0.99}
        for nesterov in (False, True):
            handles = {"var": w.handle, "m": m.handle, "v": v.handle}
            tf.raw_ops.ResourceApplyAdam(
                **handles, **rates, epsilon=1e-3, grad=step, use_nesterov=nesterov
            )
        return [before, w, m, v, w.sparse_read([2, 0])]

    need_variable_kernels()
    assert_all_close(on("GPU", update, normal(4, 3)), on("CPU", update, normal(4, 3)), 1e-6)


def test_bad_input_is_an_error_as_on_the_cpu(fixes_off):
    import tensorflow as tf

    handle = tf.Variable([1.0, 2.0])
    with pytest.raises(tf.errors.InvalidArgumentError, match="shapes must be equal"):
        tf.raw_ops.AssignAddVariableOp(resource=handle.handle, value=[1.0])
    with pytest.raises(tf.errors.InvalidArgumentError, match="Matrix size-incompatible"):
        tf.matmul(normal(2, 3), normal(2, 3))


def test_rarer_kernels(fixes_off):
    import tensorflow as tf

    def stacked(x):
        return [tf.parallel_stack([x, 2 * x])]

    def with_old_variable(x):
        ref = tf.raw_ops.TemporaryVariable(shape=[0], dtype=tf.float32, var_name="v")
        ref = tf.raw_ops.ApplyGradientDescent(var=ref, alpha=1.0, delta=x[:0])
        return [tf.raw_ops.DestroyTemporaryVariable(ref=ref, var_name="v"), tf.zeros([0, 2]) + x]

    for function in (stacked, with_old_variable):
        expected = on("CPU", function, normal(2), graph=True)
        assert_all_close(on("GPU", function, normal(2), graph=True), expected)


def make_model(keras, kind):
    layers = keras.layers
    if kind in ("mlp", "cnn"):
        x = inputs = keras.Input((6, 6, 2))
        if kind == "cnn":
            x = layers.Conv2D(3, 3, activation="relu")(x)
            x = layers.MaxPool2D()(layers.BatchNormalization()(x))
        x = layers.Dense(5, activation="relu")(layers.Flatten()(x))
    else:
        inputs = keras.Input((6,), dtype="int32")
        x = layers.Embedding(9, 4, mask_zero=kind == "recurrent")(inputs)
        if kind == "attention":
            x = layers.LayerNormalization()(layers.MultiHeadAttention(2, 2)(x, x))
            x = layers.GlobalAveragePooling1D()(x)
        else:
            x = layers.GRU(3)(layers.LSTM(3, return_sequences=True)(x))
    return keras.Model(inputs, layers.Dense(1)(x))


@pytest.mark.parametrize(
    "kind", ["mlp", "cnn", "attention", pytest.param("recurrent", marks=pytest.mark.matrix)]
)
def test_keras_models_train_as_on_the_cpu(fixes_off, kind):
    import numpy as np
    import tensorflow as tf

    from tests.toolbox import plain_cpu

    need_variable_kernels()
    keras = tf.keras
    x = (
        normal(8, 6, 6, 2)
        if kind in ("mlp", "cnn")
        else np.triu(np.arange(48).reshape(8, 6) % 8 + 1, -3)[:, ::-1]
    )
    # Without the fixes, Keras 2's Adam needs XLA, and its legacy Adam cannot update an Embedding.
    optimizer = (lambda: "adam") if hasattr(keras, "ops") else keras.optimizers.legacy.SGD

    def losses(device):
        with plain_cpu() if device == "CPU" else tf.device(device):
            keras.utils.set_random_seed(0)
            model = make_model(keras, kind)
            model.compile(optimizer(), "mse")
            return [model.train_on_batch(x, normal(8, 1)) for _ in range(3)]

    with faults():
        assert_all_close(losses("GPU"), losses("CPU"), 1e-3)
