"""AdamW and the fallback to legacy optimizers, with Keras on its Apple-silicon branch."""

import importlib
import importlib.metadata

import pytest

import tfmetal_compat
from tests import support

pytestmark = pytest.mark.matrix


def installed(name):
    try:
        return tuple(map(int, importlib.metadata.version(name).split(".")[:2]))
    except importlib.metadata.PackageNotFoundError:
        return None


VERSIONS = {name: version for name in ("keras", "tf_keras") if (version := installed(name))}
KERAS2 = [name for name, version in VERSIONS.items() if version < (3,)]
each_keras = pytest.mark.parametrize("package", list(VERSIONS))
each_keras2 = pytest.mark.parametrize(
    "package", KERAS2 or [pytest.param(None, marks=pytest.mark.skip("no Keras 2 is installed"))]
)


def load(package):
    import tensorflow as tf

    keras = importlib.import_module(package)
    return tf.keras if package == "keras" else keras


def optimizer_class(keras, name):
    found = getattr(keras.optimizers, name, None)
    found = found or getattr(getattr(keras.optimizers, "experimental", None), name, None)
    return found or pytest.skip(f"this Keras has no {name}")


def decayed(keras, optimizer, model=None):
    """Four steps with zero gradients, which leave the decay alone."""
    import numpy as np

    if model is None:
        layer = keras.layers.Dense(2, use_bias=False, kernel_initializer="ones")
        model = keras.Sequential([keras.Input((3,)), layer])
        model.compile(optimizer, "mse")
    model.fit(np.zeros((4, 3), "float32"), np.zeros((4, 2), "float32"), batch_size=1, verbose=0)
    return model, float(model.get_weights()[0][0, 0])


@pytest.mark.device
@each_keras
@pytest.mark.parametrize("name", ["AdamW", "Adam", "SGD", "Adafactor", "Lion"])
def test_weight_decay_is_kept(package, name):
    keras = load(package)
    optimizer = optimizer_class(keras, name)(learning_rate=0.1, weight_decay=0.5)
    model, weight = decayed(keras, optimizer)
    assert model.optimizer is optimizer
    assert weight == pytest.approx(0.95**4, rel=1e-5)


@pytest.mark.device
@each_keras2
def test_stock_keras_fails_where_reported(fixes_off, package):
    keras = load(package)
    with pytest.raises((ValueError, AttributeError)):
        decayed(keras, "adamw")
    if VERSIONS[package] in ((2, 12), (2, 13)):
        assert decayed(keras, keras.optimizers.Adam(0.1, weight_decay=0.5))[1] == 1


@pytest.mark.device
@each_keras
def test_adamw_by_name(package):
    keras = load(package)
    model, weight = decayed(keras, "adamw")
    assert type(model.optimizer) is optimizer_class(keras, "AdamW")
    assert weight == pytest.approx((1 - 0.001 * 0.004) ** 4, abs=2e-7)
    assert type(keras.optimizers.get("AdamW")) is type(model.optimizer)


@pytest.mark.device
@each_keras2
def test_lossless_fallback_stays(fixes_off, package):
    keras = load(package)
    requests = [lambda: "adam", keras.optimizers.Adam, lambda: keras.optimizers.SGD(0.1, 0.9)]
    before = [type(keras.optimizers.get(request())) for request in requests]
    tfmetal_compat.enable()
    assert [type(keras.optimizers.get(request())) for request in requests] == before
    with_ema = keras.optimizers.Adam(use_ema=True)
    assert keras.optimizers.get(with_ema) is with_ema


@pytest.mark.device
@each_keras
@pytest.mark.parametrize("suffix", [".keras", ".h5", ""])
@pytest.mark.parametrize("kind", ["AdamW", "Adam", "decayed Adam", "legacy AdamW"])
def test_save_and_load(tmp_path, package, suffix, kind):
    keras = load(package)
    if package not in KERAS2 and (suffix != ".keras" or kind != "AdamW"):
        pytest.skip("Keras 3 restores optimizers from .keras alone, and has no fallback")
    if not suffix and kind != "AdamW":
        pytest.skip("a SavedModel is slow, and takes the path of .h5")
    optimizer = {
        "AdamW": lambda: optimizer_class(keras, "AdamW")(0.1, 0.5),
        "Adam": lambda: keras.optimizers.Adam(0.1),
        "decayed Adam": lambda: keras.optimizers.Adam(0.1, weight_decay=0.5),
        "legacy AdamW": lambda: keras.optimizers.legacy.AdamW(0.1, 0.5),
    }[kind]()
    model, _ = decayed(keras, optimizer)
    path = str(tmp_path / f"model{suffix}")
    zipped = suffix == ".keras" and VERSIONS[package] == (2, 12)
    model.save(path, **({"save_format": "keras_v3"} if zipped else {}))
    loaded = keras.models.load_model(path)
    if kind != "Adam":
        assert type(loaded.optimizer) is type(model.optimizer)
    # Keras 2 keeps no such state in a SavedModel, nor in its first `.keras` files.
    if kind in ("AdamW", "decayed Adam") and suffix and VERSIONS[package] > (2, 11):
        assert int(loaded.optimizer.iterations.numpy()) == 4
    expected = 1 if kind == "Adam" else 0.95**8
    assert decayed(keras, None, loaded)[1] == pytest.approx(expected, rel=1e-5)


def trajectory(make_optimizer, sparse=False, eager=False, steps=100):
    import numpy as np
    import tensorflow as tf

    random = np.random.default_rng(0)
    weights = [tf.Variable(random.normal(size=s).astype("float32"), name=n) for n, s in SHAPES]
    optimizer = make_optimizer()

    def step(targets):
        with tf.GradientTape() as tape:
            rows = tf.gather(weights[0], [0, 2, 2, 1, 3, 0]) if sparse else weights[0]
            loss = tf.reduce_sum((rows[:4] - targets) ** 2) + tf.reduce_sum(weights[1] ** 4)
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))

    step = step if eager else tf.function(step)
    for _ in range(steps):
        step(tf.constant(random.normal(size=(4, 3)), tf.float32))
    return np.concatenate([weight.numpy().ravel() for weight in weights])


SHAPES = [("kernel", (4, 3)), ("bias", (3,))]


@pytest.mark.device
@each_keras
@pytest.mark.parametrize(
    ("name", "options", "how"),
    [
        ("Adam", {}, {}),
        ("AdamW", {"weight_decay": 0.1}, {"eager": True, "steps": 10}),
        ("AdamW", {"weight_decay": 0.1, "amsgrad": True, "global_clipnorm": 1.0}, {}),
        ("AdamW", {"weight_decay": 0.1}, {"sparse": True}),
        ("AdamW", {"use_ema": True, "ema_overwrite_frequency": 7, "beta_1": 0.5}, {}),
    ],
)
def test_fused_step_matches_stock(package, name, options, how):
    import numpy as np

    from tests.toolbox import stock_cpu

    keras = load(package)

    def make():
        rate = keras.optimizers.schedules.ExponentialDecay(0.01, 50, 0.5)
        return optimizer_class(keras, name)(rate, **options)

    with stock_cpu():
        expected = trajectory(make, **how)
    np.testing.assert_allclose(trajectory(make, **how), expected, atol=1e-5, rtol=0)


@pytest.mark.device
@each_keras2
@pytest.mark.parametrize("sparse", [False, True])
def test_legacy_adamw_matches_keras_own(package, sparse):
    import numpy as np

    from tests.toolbox import stock_cpu

    keras = load(package)

    def sparing(optimizer):
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        return optimizer

    with stock_cpu():
        expected = trajectory(lambda: sparing(optimizer_class(keras, "AdamW")(0.01, 0.3)), sparse)
    assert issubclass(keras.optimizers.legacy.AdamW, keras.optimizers.legacy.Optimizer)
    found = trajectory(lambda: sparing(keras.optimizers.legacy.AdamW(0.01, 0.3)), sparse)
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)
    tfmetal_compat.disable()
    assert not hasattr(keras.optimizers.legacy, "AdamW")


@pytest.mark.device
@each_keras
def test_launches_per_variable(package):
    import tensorflow as tf

    from tests.toolbox import executed_ops
    from tfmetal_compat.graph.registry import has_kernel

    if not has_kernel("ResourceApplyAdam", {"T": tf.float32}):
        pytest.skip("this TensorFlow's Linux wheel lets a plugin have no kernels on variables")
    tfmetal_compat.enable(skip=["fusion"])
    weights = [tf.Variable(tf.ones(3)) for _ in range(8)]
    optimizer = optimizer_class(load(package), "AdamW")()
    optimizer.build(weights)
    step = tf.function(lambda gradient: optimizer.apply_gradients((gradient, w) for w in weights))
    ops = [op for op, _ in executed_ops(step, tf.ones(3))]
    assert ops.count("ResourceApplyAdam") == 8
    assert (ops.count("Pow"), ops.count("Mul"), ops.count("Sqrt")) == (2, 9, 0)


@pytest.mark.device
@each_keras
def test_mixed_precision(package):
    import numpy as np

    from tests.toolbox import plain_cpu

    keras = load(package)
    x = np.random.default_rng(0).normal(size=(32, 4)).astype("float32")

    def train(optimizer):
        half = keras.mixed_precision.Policy("mixed_float16")
        start = keras.initializers.Constant(0.1)
        model = keras.Sequential(
            [keras.Input((4,)), keras.layers.Dense(1, kernel_initializer=start, dtype=half)]
        )
        model.compile(keras.mixed_precision.LossScaleOptimizer(optimizer, initial_scale=8), "mse")
        model.fit(x, x[:, :1], batch_size=8, epochs=3, shuffle=False, verbose=0)
        return model.get_weights()[0]

    adamw = optimizer_class(keras, "AdamW")
    found = train(adamw(0.01, 0.5))
    with plain_cpu():
        expected = train(adamw(0.01, 0.5, **({"jit_compile": False} if package in KERAS2 else {})))
    assert abs(expected - 0.1).max() > 0.05
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.device
def test_subclass_with_a_rate_for_each_variable():
    import numpy as np
    import tensorflow as tf

    from tests.toolbox import stock_cpu

    class Layerwise(tf.keras.optimizers.Adam):
        def update_step(self, gradient, variable, *rate):
            self.beta_1 = 0.5 if "bias" in variable.name else 0.9
            return super().update_step(gradient, variable, *rate)

    with stock_cpu():
        expected = trajectory(lambda: Layerwise(0.01), steps=10)
    np.testing.assert_allclose(trajectory(lambda: Layerwise(0.01), steps=10), expected, atol=1e-5)


def test_it_applies_with_the_gpu_hidden():
    script = """
        import tfmetal_compat
        import tensorflow as tf
        tf.config.set_visible_devices([], "GPU")
        keras = tf.keras
        if not hasattr(keras, "ops"):
            from tensorflow.keras.optimizers.legacy import AdamW
        layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        model = keras.Sequential([keras.Input((1,)), layer])
        model.compile(tfmetal_compat.AdamW(0.1, weight_decay=0.5), "mse")
        model.fit(tf.zeros((1, 1)), tf.zeros((1, 1)), verbose=0)
        print(round(float(model.get_weights()[0][0, 0]), 5))
    """
    assert support.script(script, env=support.simulated()).stdout.strip() == "0.95"
