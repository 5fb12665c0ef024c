"""The hook reaches every way in which TensorFlow runs a function."""

import pytest

import tfmetal_compat

pytestmark = [pytest.mark.matrix, pytest.mark.device]


@pytest.mark.parametrize(
    "how", ["traced", "nested", "cond", "case", "while", "reduce", "loop", "map", "raw", "cancel"]
)
def test_ways_to_call(fixes_off, how):
    import tensorflow as tf
    from tensorflow.python.eager import cancellation

    from tests.toolbox import assert_cured, dense_relu, ones

    function = tf.function(dense_relu)
    concrete = function.get_concrete_function(ones())
    data, zeros = tf.data.Dataset.from_tensors(ones()), tf.zeros((1, 5))

    def on_gpu(x):
        with tf.device("/GPU:0"):
            return dense_relu(x)

    @tf.function
    def loop(dataset):
        total = zeros
        for x in dataset:
            total += dense_relu(x)
        return total

    nested = tf.function(lambda x: function(x) + 0)
    cond = tf.function(lambda x: tf.cond(x[0, 0] > 0, lambda: dense_relu(x), lambda: zeros))
    case = tf.function(lambda x, i: tf.switch_case(i, [lambda: zeros, lambda: dense_relu(x)]))
    repeat = tf.function(
        lambda x, n: tf.while_loop(
            lambda i, _: i < n, lambda i, _: (i + 1, dense_relu(x)), (0, zeros)
        )
    )
    assert_cured(
        {
            "traced": lambda: function(ones()),
            "nested": lambda: nested(ones()),
            "cond": lambda: cond(ones()),
            "case": lambda: case(ones(), tf.constant(1)),
            "while": lambda: repeat(ones(), tf.constant(2))[1],
            "reduce": lambda: data.reduce(zeros, lambda total, x: total + dense_relu(x)),
            "loop": lambda: loop(data),
            "map": lambda: next(iter(data.map(on_gpu))),
            "raw": lambda: tf.raw_ops.PartitionedCall(args=[ones()], Tout=[tf.float32], f=concrete),
            "cancel": lambda: cancellation.CancellationManager().get_cancelable_function(concrete)(
                ones()
            ),
        }[how]
    )


def test_gradients_of_any_order():
    import tensorflow as tf

    from tests.toolbox import dense_relu

    def derivatives(f, x):
        with tf.GradientTape() as third:
            third.watch(x)
            with tf.GradientTape() as second:
                second.watch(x)
                with tf.GradientTape() as first:
                    first.watch(x)
                    y = f(x)
                dy = first.gradient(y, x)
            ddy = second.gradient(dy, x)
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
            z = f(x)
        return [float(t) for t in (y, dy, ddy, third.gradient(ddy, x), forward.jvp(z))]

    def f(x):
        return tf.reduce_sum(dense_relu(tf.fill((1, 10), x)) ** 3)

    for x in map(tf.constant, (1.0, -1.0)):
        assert derivatives(tf.function(f), x) == pytest.approx(derivatives(f, x))


def test_a_saved_model_is_stock_and_cured_when_loaded(tmp_path):
    import tensorflow as tf

    from tests.toolbox import assert_cured, dense_relu, first, ones

    module = tf.Module()
    module.dense = tf.function(lambda x: dense_relu(x), [tf.TensorSpec((1, 10))])
    assert first(module.dense(ones())) == 0
    tf.saved_model.save(module, str(tmp_path))
    saved = (tmp_path / "saved_model.pb").read_bytes()
    assert b"Relu" in saved
    assert not any(mark in saved for mark in (b"Snapshot", b"TfMetalCompat", b"tfmetal_compat_"))
    loaded = tf.saved_model.load(str(tmp_path))
    assert_cured(lambda: loaded.dense(ones()))
    assert_cured(lambda: loaded.signatures["serving_default"](ones())["output_0"])


def test_a_tflite_model_is_stock():
    import tensorflow as tf

    from tests.toolbox import dense_relu, ones

    module = tf.Module()
    module.dense = tf.function(lambda x: dense_relu(x), [tf.TensorSpec((1, 10))])
    module.dense(ones())
    concrete = module.dense.get_concrete_function()
    content = tf.lite.TFLiteConverter.from_concrete_functions([concrete], module).convert()
    tfmetal_compat.disable()
    assert content == tf.lite.TFLiteConverter.from_concrete_functions([concrete], module).convert()


def test_a_v1_session_keeps_its_activations(fixes_off):
    import tensorflow as tf

    from tests.toolbox import assert_cured, dense_relu

    def run():
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            x = tf.compat.v1.placeholder(tf.float32, (1, 10))
            return session.run(dense_relu(x) * 1.0, {x: [[1.0] * 10]})

    assert_cured(run)


@pytest.mark.parametrize("taped", [False, True])
def test_functions_that_grappler_swaps(fixes_off, taped):
    """Keras 2's LSTM and GRU reach CudnnRNN in this way."""
    import uuid

    import tensorflow as tf

    from tests.toolbox import dense_relu, first, ones

    api = f"layer_{uuid.uuid4()}"

    def implementation(device, offset):
        attrs = {"api_implements": api, "api_preferred_device": device}
        body = lambda x: dense_relu(x) + offset  # noqa: E731
        if hasattr(tf.__internal__.function, "defun_with_attributes"):
            return tf.__internal__.function.defun_with_attributes(body, attributes=attrs)
        return tf.function(body, experimental_attributes=attrs)

    standard, for_gpu = implementation("CPU", 100), implementation("GPU", 200)

    def layer(x):
        concrete = for_gpu.get_concrete_function(x)
        concrete.add_to_graph()
        concrete.add_gradient_functions_to_graph()
        return standard(x)

    @tf.function
    def step(x):
        if not taped:
            return layer(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return y + tf.reduce_sum(tape.gradient(y, x))

    assert 100 < first(step(ones())) <= 200
    tfmetal_compat.enable()
    assert first(step(ones())) == 200
