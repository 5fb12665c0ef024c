"""Models that ran on the faulty device predict the same on the CPU after `migrate`."""

import json

import numpy as np
import pytest

import tfmetal_compat
from tests import support
from tests.model.support import export, keras, needs_a_lost_relu, sgd
from tfmetal_compat.install import keras_modules

# A child of their own: where another test has imported tf_keras, that is the Keras in use.
on_the_simulator = pytest.mark.device(TESTS="migration")
IDS = np.array([[3, 1, 4, 1, 5], [2, 6, 0, 0, 0], [5, 3, 5, 0, 0], [7, 0, 0, 0, 0]], "int32")
FLOATS = np.random.default_rng(0).normal(size=(4, 5, 3)).astype("float32")


def nested(k, layers):
    inner = k.Sequential([k.Input((15,)), layers.Dense(6), layers.ReLU(name="lost")], name="inner")
    inputs = k.Input((5, 3))
    x = layers.Dense(6, "relu", name="hidden")(inner(layers.Flatten()(inputs)))
    shared = layers.Dense(6)(x)
    x = layers.Add()([shared, layers.ReLU()(shared)])  # With two consumers nothing is fused.
    return k.Model(inputs, layers.Dense(2)(layers.Dense(6, "relu", use_bias=False)(x))), FLOATS


def masked(k, layers):
    stack = [layers.GRU(4, return_sequences=True, name="gru"), layers.LSTM(3, name="lstm")]
    return k.Sequential(
        [k.Input((5,), dtype="int32"), layers.Embedding(8, 3, mask_zero=True), *stack]
    ), IDS


def both_ways(k, layers):
    embedding = layers.Embedding(8, 3, mask_zero=True)
    first = layers.Bidirectional(layers.LSTM(3, return_sequences=True), name="first")
    second = layers.Bidirectional(layers.GRU(2), name="second")
    return k.Sequential([k.Input((5,), dtype="int32"), embedding, first, second]), IDS


def with_states(k, layers):
    inputs = k.Input((5,), dtype="int32")
    x = layers.Embedding(8, 3, mask_zero=True)(inputs)
    _, *state = layers.LSTM(4, return_state=True, go_backwards=True, name="encoder")(x)
    y = layers.LSTM(4, return_sequences=True, name="decoder")(x, initial_state=state)
    return k.Model(inputs, layers.GlobalAveragePooling1D()(y)), IDS


MODELS = {
    nested: {("lost", "activation"), ("hidden", "activation")},
    masked: {("gru", "gru-bias"), ("gru", "mask"), ("lstm", "mask")},
    both_ways: {("first", "mask"), ("second", "mask"), ("second", "gru-bias")},
    with_states: {("encoder", "mask"), ("decoder", "mask")},
}


def on_faulty_device(build, k):
    model, x = build(k, k.layers)
    rng = np.random.default_rng(0)
    model.set_weights([rng.uniform(-1, 1, weight.shape) for weight in model.get_weights()])
    return model, x, model.predict(x, verbose=0)


def saved(model, path):
    import tensorflow as tf

    if path.suffix == ".keras" and tf.__version__ < "2.13":
        pytest.skip("The .keras format needs TensorFlow 2.13.")
    model.save(str(path)) if path.suffix else export(model, path)
    return path


def on_cpu(path, x):
    import tensorflow as tf

    from tests.toolbox import plain_cpu

    with plain_cpu():
        if path.suffix:
            return np.asarray(keras().models.load_model(str(path), compile=False)(x))
        loaded = tf.saved_model.load(str(path))
        (output,) = loaded.signatures["serving_default"](tf.constant(x)).values()
        return output.numpy()


def in_format(build, suffix):
    is_quick = build is nested or (build, suffix) == (masked, ".h5")
    marks = pytest.mark.matrix if is_quick else pytest.mark.slow
    return pytest.param(build, suffix, marks=marks, id=build.__name__ + suffix)


@on_the_simulator
@pytest.mark.apple("1.2.0", TESTS="migration")
@pytest.mark.parametrize(
    ("build", "suffix"),
    [in_format(build, suffix) for build in MODELS for suffix in (".keras", ".h5", "")],
)
def test_new_predicts_on_the_cpu_what_old_did_on_the_device(fixes_off, build, suffix, tmp_path):
    needs_a_lost_relu()
    if suffix == ".h5" and build is with_states and keras_modules.is_keras3(keras()):
        pytest.skip("Keras 3 cannot load a functional model with a mask from .h5.")
    model, x, faulty = on_faulty_device(build, keras())
    old, new = saved(model, tmp_path / f"old{suffix}"), tmp_path / f"new{suffix}"
    result = tfmetal_compat.migrate(old, new, x, outputs=faulty)
    assert result.written, result.problems
    np.testing.assert_allclose(on_cpu(new, x), faulty, atol=1e-5)
    if suffix:
        assert abs(on_cpu(old, x) - faulty).max() > 1e-3
        expected = MODELS[build]
        if not keras().layers.GRU(1).supports_masking:  # This Keras passes no mask on.
            expected = expected - {(name, "mask") for name in ("lstm", "second", "decoder")}
        assert {(each.layer.split("/")[-1], each.fault) for each in result.changes} == expected


@on_the_simulator
def test_custom_code_is_named_and_a_saved_model_holds_it(fixes_off, tmp_path):
    needs_a_lost_relu()
    k = keras()

    class Block(k.layers.Layer):
        def build(self, shape):
            self.dense = k.layers.Dense(4, "relu", name="inside")
            self.dense.build(shape)

        def call(self, x):
            return self.dense(x)

    def build(k, layers):
        return k.Sequential([k.Input((3,)), Block(name="block")]), FLOATS[:, 0]

    model, x, faulty = on_faulty_device(build, k)
    old, options = saved(model, tmp_path / "old.keras"), {"custom_objects": {"Block": Block}}
    result = tfmetal_compat.migrate(old, tmp_path / "new.keras", **options)
    assert "block/inside" in result.problems[-1] and list(tmp_path.iterdir()) == [old]
    assert tfmetal_compat.migrate(old, tmp_path / "new", **options).written
    np.testing.assert_allclose(on_cpu(tmp_path / "new", x), faulty, atol=1e-5)


@on_the_simulator
def test_the_keras_that_trained_it_decides(tmp_path):
    k = keras()
    if not keras_modules.is_keras3(k):
        pytest.skip("Keras 2 cannot load what Keras 3 has saved.")
    dense = [k.layers.Dense(4, "relu", name=name) for name in ("steps", "flat")]
    model = k.Sequential([k.Input((5, 3)), dense[0], k.layers.Flatten(), dense[1]])
    old = saved(model, tmp_path / "old.keras")
    for version, lost in {"3.6": [], "3.8": ["steps", "flat"], "3.15": ["flat"]}.items():
        result = tfmetal_compat.migrate(old, tmp_path / f"{version}.keras", keras_version=version)
        assert ([change.layer for change in result.changes], result.written) == (lost, bool(lost))
    assert not tfmetal_compat.migrate(old, tmp_path / "kept.keras", only_recurrent=True).changes


@on_the_simulator
def test_labels_tell_how_it_was_trained_and_a_healthy_model_is_declined(fixes_off, tmp_path):
    needs_a_lost_relu()
    model, x, faulty = on_faulty_device(nested, keras())
    model.compile(sgd(), "mse")
    old, new = saved(model, tmp_path / "old.h5"), tmp_path / "new.h5"
    healthy = tfmetal_compat.migrate(old, new, x, on_cpu(old, x))
    assert "trained without the faults" in healthy.training and not new.exists()
    assert "or learned the right network despite them" in healthy.training
    assert "trained with the faults" in tfmetal_compat.migrate(old, new, x, faulty).training
    wrong = tfmetal_compat.migrate(old, tmp_path / "other.h5", x, outputs=faulty + 1)
    assert "the outputs from the Mac" in wrong.problems[0] and not wrong.written


def test_the_command_needs_no_device_and_replaces_no_file(tmp_path):
    code = """
        from tests.model.support import mlp
        mlp(None).save("old.h5")
    """
    support.script(code, cwd=tmp_path)
    before = (tmp_path / "old.h5").read_bytes()
    arguments = "migrate", "old.h5", "new.h5", "--keras-version", "2.15", "--json", "-"
    done = support.cli(*arguments, cwd=tmp_path, env=support.plain(CXX="false"))
    assert json.loads(done.stdout)["changes"] == [{"layer": "hidden", "fault": "activation"}]
    assert done.returncode == 0 and "Wrote new.h5" in done.stderr
    again = support.cli("migrate", "old.h5", "old.h5", cwd=tmp_path)
    assert again.returncode == 2 and (tmp_path / "old.h5").read_bytes() == before
