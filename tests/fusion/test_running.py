"""What a fused function does: its values, its effects, its errors and its launches."""

import numpy as np
import pytest

import tfmetal_compat
from tests import support
from tests.simulator.helpers import assert_all_close, faults, launches, normal
from tfmetal_compat.fixes import shim
from tfmetal_compat.install import keras_modules

FUSED = "TfMetalCompatFused"


def traced(function, *signature):
    import tensorflow as tf

    return tf.function(function, signature or None, autograph=False)


@pytest.mark.matrix
@pytest.mark.device
@pytest.mark.apple
def test_one_kernel_serves_every_batch_size_and_the_empty_one():
    import tensorflow as tf

    function = traced(
        lambda x, s: (tf.exp(x * (s + 1)) + 1, s + 1), tf.TensorSpec([None, 3]), tf.TensorSpec([])
    )
    for rows in (5, 1, 0):
        with launches() as ops:
            found = function(normal(rows, 3), 0.5)
        assert_all_close(found, [np.exp(normal(rows, 3) * 1.5) + 1, 1.5])
        assert ops == {FUSED: 1}
    assert tfmetal_compat.status()["fixes"]["fusion"]["route"] == "fused"


@pytest.mark.device
def test_effects_keep_their_order_around_checks_and_python_code():
    import tensorflow as tf

    weight, seen = tf.Variable([1.0, 2.0]), []

    @traced
    def step(x):
        weight.assign_add(weight * x + 1)
        with tf.control_dependencies([weight.read_value()]):
            noted = tf.py_function(lambda: seen.append(weight.numpy().tolist()), [], [])
        with tf.control_dependencies([noted]):
            passed = tf.debugging.assert_positive(x * 2 + 1, "too small")
        with tf.control_dependencies([passed]):
            weight.assign(weight * 2 - 1)
        return weight * 1

    assert step(tf.ones(2)).numpy().tolist() == [5, 9] and seen == [[3, 5]]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)test_running\.py.*too small"):
        step(-tf.ones(2))
    assert weight.numpy().tolist() == [1, 1]


@pytest.mark.device
def test_sums_from_many_threads_are_not_lost():
    from concurrent.futures import ThreadPoolExecutor

    import tensorflow as tf

    total = tf.Variable([0.0, 0.0])
    add = traced(lambda x: total.assign_add(x * x + 1) * 2 + 1).get_concrete_function(tf.ones(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, [tf.ones(2)] * 200))
    assert total.numpy().tolist() == [400, 400]


@pytest.mark.device(TFMETAL_COMPAT_ROUTE="kernels")
def test_a_kernel_that_does_not_compile_leaves_its_ops_unfused_with_one_warning():
    import tensorflow as tf

    from tests.toolbox import warnings_given

    with faults("shader_error"), warnings_given() as warnings, launches() as ops:
        for power in (5.0, 7.0):
            found = traced(lambda x, p=power: -(tf.abs(x - 3) ** p) / x)(tf.ones(2))
            assert found.numpy().tolist() == [-(2**power)] * 2
    assert FUSED not in ops and len(warnings) == 1 and "did not compile" in warnings[0]


def test_a_device_that_gets_generated_kernels_wrong_does_not_use_them():
    code = """
        import tfmetal_compat, tensorflow as tf
        print(float(tf.function(lambda x: x * x + 1)(tf.constant(100.0))))
        print(tfmetal_compat.status()["fixes"]["fusion"]["route_reason"])
    """
    value, reason = support.script(
        code, env=support.simulated([f"large:{FUSED}"])
    ).stdout.splitlines()
    assert value == "10001.0" and "differs from the CPU" in reason


def trained(name, options, steps, policy="float32"):
    import tensorflow as tf

    from tests.generated import models

    keras, layers = tf.keras, tf.keras.layers
    hidden = [
        layers.BatchNormalization(),
        layers.Dense(16, "swish", dtype=policy),
        layers.LayerNormalization(),
    ]
    model = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(1)])
    model.set_weights([abs(normal(*w.shape, seed=i)) / 2 for i, w in enumerate(model.weights)])
    optimizer = models.make_optimizer(keras_modules.owner(model), name, options)
    if policy != "float32":
        optimizer = keras.mixed_precision.LossScaleOptimizer(optimizer)
    model.compile(optimizer, "mse")
    x = normal(32, 4)
    for _ in range(steps):
        model.train_on_batch(x, np.sin(x[:, :1]))
    return model.get_weights()


def assert_trains_as_the_cpu(*arguments, tolerance=2e-3):
    import tensorflow as tf

    with shim.fixes_off(), tf.device("CPU"):
        expected = trained(*arguments)
    with launches() as ops:
        assert_all_close(trained(*arguments), expected, tolerance)
    return ops


@pytest.mark.device
@pytest.mark.parametrize(
    "name",
    [
        "sgd",
        "rmsprop",
        "adam",
        "adamw",
        "adagrad",
        "adadelta",
        "adamax",
        "nadam",
        "ftrl",
        "adafactor",
        "lion",
    ],
)
def test_after_100_steps_the_weights_are_the_cpus(name):
    from tests.generated import models

    assert assert_trains_as_the_cpu(name, models.OPTIMIZERS[name][-1], 100)[FUSED] > 100


@pytest.mark.device
def test_mixed_precision_trains_as_on_the_cpu_and_checks_for_infinities_on_the_gpu():
    from tfmetal_compat.graph import recording

    with recording.record() as run:
        trained("sgd", {}, 2, "mixed_float16")
    assert {"IsFinite", "All", "Sigmoid"}.isdisjoint(run.ops_on("CPU"))
    assert_trains_as_the_cpu("sgd", {"momentum": 0.5}, 100, "mixed_float16", tolerance=1e-2)


@pytest.mark.device(TFMETAL_COMPAT_ROUTE="stock")
@pytest.mark.apple("1.2.0", TFMETAL_COMPAT_ROUTE="stock")
@pytest.mark.parametrize(
    ("name", "options", "op"),
    [
        ("sgd", {"momentum": 0.9, "nesterov": True}, "KerasMomentum"),
        ("rmsprop", {}, "RMSProp"),
        ("rmsprop", {"centered": True, "momentum": 0.5}, "CenteredRMSProp"),
        ("adagrad", {}, "Adagrad"),
        ("adadelta", {}, "Adadelta"),
    ],
)
def test_without_a_compiler_keras_uses_the_plugins_fused_ops(name, options, op):
    ops = assert_trains_as_the_cpu(name, options, 5, tolerance=1e-4)
    assert ops[f"ResourceApply{op}"] == 5 * 8 and ops["FusedBatchNormV3"] >= 5 and not ops[FUSED]


@pytest.mark.device(TFMETAL_COMPAT_ROUTE="stock")
@pytest.mark.parametrize("seed", range(12))
def test_einsum_runs_on_the_gpu_as_products(seed):
    import tensorflow as tf

    from tfmetal_compat.graph import recording

    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcde", rng.integers(1, 4, 5)))
    left, right = ("".join(rng.permutation(list(sizes))[: rng.integers(1, 5)]) for _ in range(2))
    result = "".join(rng.permutation(sorted({*left, *right}))[: rng.integers(0, 4)])
    equation = f"...{left},...{right}->...{result}"
    x, y = normal(2, 3, *map(sizes.get, left)), normal(*[1] * (seed % 2), *map(sizes.get, right))
    specs = tf.TensorSpec([None, *x.shape[1:]]), tf.TensorSpec(y.shape)
    with recording.record() as run:
        found = traced(lambda *inputs: tf.raw_ops.Einsum(inputs=inputs, equation=equation), *specs)(
            x, y
        )
    assert_all_close([found], [np.einsum(equation, x, y)])
    assert "Einsum" not in run.ops_on("CPU")


@pytest.mark.device
@pytest.mark.parametrize(("name", "most"), [("cnn", 70), ("mlp", 60), ("transformer", 200)])
def test_the_launches_of_a_training_step(name, most):
    import tensorflow as tf

    if not hasattr(tf.keras, "ops"):
        pytest.skip("These models are for Keras 3.")
    from scripts import step_models

    model, x, optimizer = step_models.MODELS[name]()
    model.compile(optimizer, "sparse_categorical_crossentropy")
    model.train_on_batch(x, np.arange(4))
    with launches() as ops:
        model.train_on_batch(x, np.arange(4))
    del ops["AssignVariableOp"]  # It only swaps a buffer.
    assert ops[FUSED] and sum(ops.values()) <= most
