import pytest

import tfmetal_compat
from tests import support
from tests.fixes.harness import cured_by
from tests.simulator.helpers import assert_all_close, faults, normal
from tfmetal_compat._process import workers

OPTIMIZERS = {
    "adam": ("Adam", {}),
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9, "nesterov": True}),
    "rmsprop": ("RMSprop", {}),
    "adagrad": ("Adagrad", {}),
}


def train(kind):
    """Three unfused steps on a model with BatchNormalization."""
    import tensorflow as tf

    keras = tf.keras
    name, options = OPTIMIZERS[kind]
    optimizer = getattr(keras.optimizers, name)(**options)
    optimizer.jit_compile = False
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(2), keras.layers.BatchNormalization()]
    )

    @tf.function(autograph=False)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.exp(model(x, training=True)))
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))

    for seed in range(3):
        step(normal(4, 3, seed=seed))
    return model.get_weights()


@pytest.mark.parametrize(
    "kind", ["adam", *(pytest.param(k, marks=pytest.mark.slow) for k in list(OPTIMIZERS)[1:])]
)
def test_the_raw_device_aborts(kind):
    env = support.simulated(["optimizer_fusion_abort"], TFMETAL_COMPAT="off")
    outcome = workers.call(f"{__name__}:train", kind, timeout=300, env=env)
    assert outcome.status == "crash" and "Mutation::Apply error" in outcome.output


@pytest.mark.device
@pytest.mark.parametrize(
    "kind", [pytest.param("adam", marks=pytest.mark.matrix), *list(OPTIMIZERS)[1:]]
)
def test_no_update_is_matched_and_the_weights_are_the_same(fixes_off, kind):
    with faults():
        expected = train(kind)
    with faults("optimizer_fusion_abort"), cured_by("optimizer-fusion"):
        assert_all_close(train(kind), expected, 1e-6)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_same_bits_from_one_launch(fixes_off, dtype):
    import tensorflow as tf

    from tests.simulator.test_kernels import need_variable_kernels

    need_variable_kernels()
    x = tf.cast([0.1, -0.0, 3e4, float("inf"), 1e-3], dtype)

    def run():
        up, down = tf.Variable(x), tf.Variable(x[::-1])
        tf.function(lambda x: [up.assign_add(x * x), down.assign_sub(-x)], autograph=False)(x)
        return up.numpy().tobytes(), down.numpy().tobytes()

    expected = run()
    others = [f"error:{op}" for op in ("Snapshot", "AssignAddVariableOp", "AssignSubVariableOp")]
    with faults(*others, "error:ResourceApplyGradientDescent:3"), cured_by("optimizer-fusion"):
        assert run() == expected


@pytest.mark.device
@pytest.mark.parametrize("form", ["constant first", "variable last", "vector", "reused"])
def test_a_scalar_rate_needs_no_product_of_its_own(fixes_off, form):
    import tensorflow as tf

    from tests.simulator.test_kernels import need_variable_kernels
    from tfmetal_compat.graph import recording

    need_variable_kernels()
    x, rate = tf.constant(normal(5)), tf.Variable([0.3] * 5 if form == "vector" else 0.3)

    def run():
        weights = tf.Variable(normal(5, seed=1))

        def update(x):
            step = 0.3 * x if form == "constant first" else x * rate
            weights.assign_sub(step)
            return step if form == "reused" else x

        with recording.record() as record:
            result = tf.function(update, autograph=False)(x)
        return [weights.numpy(), result.numpy()], "Mul" in record.ops_on("GPU")

    expected, _ = run()
    with cured_by("optimizer-fusion"):
        found, multiplies = run()
    assert_all_close(found, expected, 1e-6)
    assert multiplies == (form in ("vector", "reused"))


@pytest.mark.device
def test_metrics_are_left_alone(fixes_off):
    import tensorflow as tf

    from tfmetal_compat.runtime import rule_book

    tfmetal_compat.enable(only=["optimizer-fusion"])
    mean, before = tf.keras.metrics.Mean(), rule_book.fired["optimizer-fusion"]
    tf.function(mean.update_state, autograph=False)(tf.constant([1.0, 3.0]))
    assert mean.result() == 2 and rule_book.fired["optimizer-fusion"] == before
