"""Nothing reaches XLA on the device, and what relied on XLA stays right."""

import random

import pytest

import tfmetal_compat
from tests import support

NO_COMPILER = "could not find registered platform|Could not find compiler"
quick = pytest.mark.matrix


def like_xla_on_cpu(function, *arguments, **tolerance):
    """Runs a jitted function on the device, and returns it once it agrees with XLA."""
    import numpy as np
    import tensorflow as tf

    from tests.toolbox import stock_cpu

    jitted = tf.function(function, jit_compile=True)
    with stock_cpu():
        expected = jitted(*arguments)
    for found, right in zip(*map(tf.nest.flatten, (jitted(*arguments), expected))):
        assert found.dtype == right.dtype
        np.testing.assert_allclose(
            found.numpy().astype(float), right.numpy().astype(float), **tolerance
        )
    return jitted


@quick
@pytest.mark.device
@pytest.mark.parametrize("how", ["direct", "nested", "taped", "loaded", "loop", "dataset"])
def test_a_jitted_function_runs(fixes_off, how, tmp_path):
    import tensorflow as tf

    module = tf.Module()
    module.cube = tf.function(lambda x: x**3, [tf.TensorSpec([])], jit_compile=True)

    def taped(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = module.cube(x)
        return tape.gradient(y, x) - 4

    def loaded(x):
        tf.saved_model.save(module, str(tmp_path))
        return tf.saved_model.load(str(tmp_path)).cube(x)

    @tf.function(jit_compile=True)
    def loop(x):
        for i in tf.range(4):
            x = x * 2 if i % 2 == 0 else x
        return x

    run = {
        "direct": module.cube,
        "nested": tf.function(lambda x: module.cube(x) + 0),
        "taped": taped,
        "loaded": loaded,
        "loop": loop,
        "dataset": lambda x: tf.data.Dataset.range(1).reduce(x, lambda y, _: module.cube(y)),
    }[how]
    with pytest.raises(tf.errors.OpError, match=NO_COMPILER):
        run(tf.constant(2.0))
    tfmetal_compat.enable()
    assert float(run(tf.constant(2.0))) == 8


@quick
@pytest.mark.device
def test_the_cpu_keeps_its_xla():
    import tensorflow as tf

    # XLA cannot compile strings, so the error shows that it was asked.
    jitted = tf.function(lambda x: tf.strings.to_number(tf.as_string(x)), jit_compile=True)

    @tf.function
    def scoped(x):
        with tf.device("/CPU:0"):
            return jitted(x)

    assert float(jitted(tf.constant(2.0))) == 2
    for run in (scoped, lambda x: next(iter(tf.data.Dataset.from_tensors(x).map(jitted)))):
        with pytest.raises(tf.errors.OpError, match="XLA_CPU_JIT"):
            run(tf.constant(2.0))
    with tf.device("/CPU:0"), pytest.raises(tf.errors.OpError, match="XLA_CPU_JIT"):
        jitted(tf.constant(2.0))


def grouped_case(seed):
    draw = random.Random(seed)
    spatial = draw.choice([1, 2, 2, 2, 3])
    strides = [draw.randint(1, 3) for _ in range(spatial)] if seed % 3 == 0 else [1] * spatial
    dilations = [draw.randint(1, 2) for _ in range(spatial)] if seed % 3 == 1 else [1] * spatial
    groups, per_group = draw.randint(2, 4), 1 + seed % 2
    image = [2, *(draw.randint(5, 8) for _ in range(spatial)), groups * per_group]
    kernel = [*(draw.randint(1, 3) for _ in range(spatial)), per_group, groups * draw.randint(1, 2)]
    return image, kernel, strides, dilations, draw.choice(["SAME", "VALID"]), draw.random() < 0.4


@pytest.mark.device
@pytest.mark.parametrize("seed", [pytest.param(s, marks=[quick] * (s < 4)) for s in range(24)])
def test_grouped_convolutions_with_gradients(seed):
    import tensorflow as tf

    image, kernel, strides, dilations, padding, channels_first = grouped_case(seed)
    letters = "DHW"[-len(strides) :]
    layout = f"NC{letters}" if channels_first else f"N{letters}C"
    if channels_first:
        image = [image[0], image[-1], *image[1:-1]]
    convolve = [tf.nn.conv1d, tf.nn.conv2d, tf.nn.conv3d][len(strides) - 1]
    full = (lambda v: [1, 1, *v]) if channels_first else (lambda v: [1, *v, 1])

    def step(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = convolve(
                x, w, full(strides), padding, data_format=layout, dilations=full(dilations)
            )
            loss = tf.reduce_sum(tf.sin(y))
        return y, tape.gradient(loss, [x, w])

    x, w = (tf.random.stateless_normal(shape, [seed, 0]) for shape in (image, kernel))
    like_xla_on_cpu(step, x, w, rtol=1e-3, atol=1e-3)


@quick
@pytest.mark.device
def test_one_group_a_channel_is_one_depthwise_op():
    import tensorflow as tf

    from tests.toolbox import executed_ops

    layer = tf.keras.layers.Conv2D(96, 3, groups=96)
    layer.build((None, 5, 5, 96))

    @tf.function(input_signature=[tf.TensorSpec([None, 5, 5, 96])])
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x) ** 2
        return tape.gradient(y, [x, *layer.trainable_weights])

    ops = [op for op, _ in executed_ops(step, tf.ones((1, 5, 5, 96))) if "Conv" in op]
    assert sorted(op.replace("DepthwiseConv2dNative", "") for op in ops) == [
        "",
        "BackpropFilter",
        "BackpropInput",
    ]


@pytest.mark.device
@pytest.mark.parametrize("channels", [2, 6])
def test_groups_that_show_only_at_run_time(channels):
    import numpy as np
    import tensorflow as tf

    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec([None] * 4)] * 2)
    def gradient(x, w):
        return tf.gradients(tf.nn.conv2d(x, w, 1, "VALID"), w)[0]

    found = gradient(tf.ones((1, 3, 3, channels)), tf.ones((2, 2, 2, 3)))
    np.testing.assert_array_equal(found, np.full((2, 2, 2, 3), 4))


@quick
@pytest.mark.device
@pytest.mark.parametrize("start", [[1, 1], [0, 0], [9, -4]])
def test_slices_clamp_as_xla_does(fixes_off, start):
    import numpy as np
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.python import xla

    def slices(x, start):
        updated = xla.dynamic_update_slice(x, -tf.ones((2, 2), x.dtype), start)
        return updated, xla.dynamic_slice(x, start, [2, 3]), xla.sort(-x)

    x, start = tf.reshape(tf.range(12.0), (3, 4)), tf.constant(start)
    if not support.eager_xla_op_crashes():
        with pytest.raises(tf.errors.OpError, match=NO_COMPILER):
            slices(x, start)
    tfmetal_compat.enable()
    jitted = like_xla_on_cpu(slices, x, start)
    for eager, right in zip(slices(tf.cast(x, tf.int32), start), jitted(x, start)):
        np.testing.assert_array_equal(eager, right)


@quick
@pytest.mark.device
def test_float16_mean():
    import tensorflow as tf

    x = tf.ones(70_000, tf.float16)
    assert float(like_xla_on_cpu(tf.reduce_mean, x)(x)) == 1
    if hasattr(tf.keras, "ops"):
        assert float(tf.keras.ops.mean(x)) == 1


@quick
@pytest.mark.device
@pytest.mark.parametrize("algorithm", ["auto_select", "philox", "threefry"])
def test_stateless_random_numbers_keep_their_values(algorithm):
    import tensorflow as tf

    def draw(seed):
        return (
            tf.random.stateless_uniform([5], seed, alg=algorithm),
            tf.random.stateless_normal([2, 2], seed, alg=algorithm),
            tf.random.stateless_uniform([5], seed, 0, 99, tf.int32, alg=algorithm),
        )

    like_xla_on_cpu(draw, tf.constant([1, 2]), rtol=1e-5)


@quick
@pytest.mark.device
def test_a_threefry_generator():
    import numpy as np
    import tensorflow as tf

    from tests.toolbox import stock_cpu

    def two_draws():
        generator = tf.random.Generator.from_seed(7, alg="threefry")
        draw = tf.function(lambda: generator.uniform([3]), jit_compile=True)
        return draw().numpy(), draw().numpy()

    with stock_cpu():
        expected = two_draws()
    np.testing.assert_array_equal(two_draws(), expected)


AUTO_CLUSTERED = """
    import tfmetal_compat
    import tensorflow as tf
    tf.config.optimizer.set_jit({set_jit})
    for switch in (tfmetal_compat.enable, tfmetal_compat.disable):
        switch()
        layers = [tf.keras.layers.Dense(8, "tanh"), tf.keras.layers.Dense(1)]
        model = tf.keras.Sequential([tf.keras.Input((4,)), *layers])
        model.compile("sgd", "mse", jit_compile=False)
        try:
            model.fit(tf.ones((64, 4)), tf.ones(64), batch_size=4, verbose=0)
            print("trained")
        except tf.errors.OpError:
            print("failed")
"""


@pytest.mark.parametrize(
    ("flags", "set_jit"),
    [
        ("--tf_xla_auto_jit=2", False),
        ("", True),
        ("--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit", False),
    ],
)
def test_auto_clustering(flags, set_jit):
    env = support.simulated(TF_XLA_FLAGS=flags)
    result = support.script(AUTO_CLUSTERED.format(set_jit=set_jit), env=env)
    assert result.stdout.split() == ["trained", "failed"]
