"""The check names the layers that are wrong themselves, and no others."""

import numpy as np
import pytest

from tests.model.support import (
    LOST_RELU,
    check,
    export,
    faults,
    keras,
    layers_of,
    mlp,
    named,
    needs_a_lost_relu,
    sgd,
)
from tfmetal_compat.install import keras_modules

pytestmark = pytest.mark.device


def convnet():
    k = keras()
    layers = k.layers
    model = k.Sequential(
        [
            k.Input((6, 6, 2)),
            layers.Conv2D(4, 3, name="conv"),
            layers.BatchNormalization(name="norm"),
            layers.ReLU(name="relu"),
            layers.MaxPooling2D(name="pool"),
            layers.Flatten(),
            layers.Dropout(0.5, name="drop"),
            layers.Dense(6, activation="elu", use_bias=False, name="elu"),
            layers.Dense(3, activation="softmax", name="out"),
        ]
    )
    model.compile(sgd(), "categorical_crossentropy")
    return model


@pytest.mark.matrix
def test_fusions_within_and_across_layers_are_kept(fixes_off):
    needs_a_lost_relu()
    k = keras()
    model = k.Sequential(
        [
            k.Input((4,)),
            k.layers.Dense(8, activation="relu", name="fused"),
            k.layers.Dense(8, name="plain"),
            k.layers.Dropout(0.0),
            k.layers.ReLU(name="relu"),
            k.layers.Dense(3, name="heir"),
        ]
    )
    report = check(model)
    assert named(report) == {("fused", LOST_RELU), ("relu", LOST_RELU)}
    across = report.culprits[1]
    assert (across.layers, across.kernel) == (("plain", "relu"), "_FusedMatMul")
    assert across.phases == ("predict", "forward")  # A direct call fuses nothing.
    assert across.cured is True
    drift = {item.quantity: item.relative for item in report.drift}
    assert drift["direct call"] < 1e-6 < 0.1 < drift["predict"]
    assert 0 < report.class_changes[0].changed < report.class_changes[0].total == 256
    assert check(model, with_fixes=True).ok


def test_a_chain_that_the_real_graph_does_not_fuse_is_not_blamed(fixes_off):
    k = keras()
    x = k.Input((4,))
    linear = k.layers.Dense(8)(x)
    assert check(k.Model(x, k.layers.Add()([linear, k.layers.ReLU()(linear)]))).ok


@pytest.mark.matrix
def test_rounding_and_other_random_streams_raise_no_alarm(fixes_off):
    with faults("noise", "random_streams"):
        report = check(convnet(), steps=2)
    assert report.ok and not report.notes
    last = {item.quantity: item.relative for item in report.drift if item.step == 2}
    assert set(last) == {"loss", "gradients", "weights", "BatchNormalization statistics"}
    assert 0 < last["gradients"] < 1e-4  # Another dropout mask would give about 1.
    fallbacks = {item.op: item.layers for item in report.fallbacks}
    assert fallbacks.pop("EluGrad", ["elu"]) == ["elu"]  # TensorFlow 2.22 does not emit it.
    assert fallbacks == {"Elu": ["elu"]}


@pytest.mark.parametrize(
    ("op", "layer", "phases"),
    [
        ("MaxPool", "pool", ("call", "predict", "forward")),
        ("Conv2DBackpropFilter", "conv", ("backward",)),
        ("ReluGrad", "relu", ("backward",)),
    ],
)
def test_a_small_fault_is_found_where_it_is_made(fixes_off, op, layer, phases):
    with faults("noise", f"scale:{op}"):
        report = check(convnet())
    assert named(report) == {(layer, (op,))}
    assert report.culprits[0].phases == phases
    side = "backward" if phases == ("backward",) else "forward"
    assert [item.layer for item in report.layers if (getattr(item, side) or 0) > 1] == [layer]


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_give_exactly_their_faulty_layers(fixes_off, seed):
    k, rng = keras(), np.random.default_rng(seed)
    tensors, expected = [k.Input((5,))], set()
    for index in range(7):
        activation = ["tanh", "sigmoid", None][rng.integers(3)]
        x = k.layers.Dense(5, activation=activation, name=f"d{index}")(tensors[-1])
        if activation:
            expected.add((f"d{index}", ("Tanh" if activation == "tanh" else "SigmoidGrad",)))
        merge = [k.layers.Add, k.layers.Multiply, k.layers.Concatenate][rng.integers(3)]
        other = tensors[rng.integers(len(tensors))]
        tensors.append(merge()([x, other]) if other.shape[-1] == 5 else x)
    with faults(f"noise:{seed}", "last:Tanh", "scale:SigmoidGrad"):
        assert named(check(k.Model(tensors[0], tensors[-1]), seed=seed)) == expected


def test_nested_shared_and_several_inputs_and_outputs(fixes_off):
    k = keras()
    inner = k.Sequential([k.Input((4,)), k.layers.Dense(4, activation="relu", name="d")], name="in")
    ids, x = k.Input((3,), dtype="int32", name="ids"), k.Input((4,), name="x")
    words = k.layers.GlobalAveragePooling1D()(k.layers.Embedding(7, 4)(ids))
    both = k.layers.Add()([inner(x), inner(words)])
    outputs = [k.layers.Dense(2, name="d_1")(both), k.layers.Dense(1, name="score")(both)]
    model = k.Model({"ids": ids, "x": x}, outputs)
    model.compile(sgd(), {"d_1": "mse", "score": "hinge"})
    report = check(model)
    assert [(culprit.layer, culprit.path) for culprit in report.culprits] == [("d", "in/d")]
    assert [item.output for item in report.class_changes] == ["score"]


@pytest.mark.matrix
def test_a_subclassed_model(fixes_off):
    import tensorflow as tf

    needs_a_lost_relu()
    k = keras()

    class Net(k.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second = k.layers.Dense(8, name="a"), k.layers.Dense(2, name="b")

        def call(self, x):
            return self.second(tf.nn.relu(self.first(x)))

    with pytest.raises(ValueError, match="Give data or --input-shape"):
        check(Net())
    model = Net()
    assert layers_of(check(model, input_shape=(5,), steps=0)) == {"a"}
    model(np.zeros((1, 5), "float32"))
    assert layers_of(check(model, steps=0)) == {"a"}


@pytest.mark.matrix
def test_a_saved_model(fixes_off, tmp_path):
    needs_a_lost_relu()
    k = keras()
    layers = [k.layers.Dense(8, activation="relu", name=name) for name in ("dense", "dense_1")]
    model = k.Sequential([k.Input((4,)), *layers, k.layers.Activation("tanh", name="squash")])
    path = export(model, tmp_path / "saved")
    with faults("fused_relu_dropped", "scale:TanhGrad"):
        report = check(path)
    assert named(report) == {
        ("dense", LOST_RELU),
        ("dense_1", LOST_RELU),
        ("squash", ("TanhGrad",)),
    }


def test_a_fusion_inside_a_loop(fixes_off):
    import tensorflow as tf

    k = keras()

    class Cell(k.layers.Layer):
        state_size = 4

        def __init__(self):
            super().__init__()
            self.dense = k.layers.Dense(4, activation="relu")

        def build(self, shape):
            self.dense.build((None, shape[-1] + 4))

        def call(self, x, states):
            h = self.dense(tf.concat([x, states[0]], 1))
            return h, [h]

    model = k.Sequential([k.Input((5, 3)), k.layers.RNN(Cell(), name="rnn"), k.layers.Dense(1)])
    assert named(check(model)) == {("rnn", LOST_RELU)}


@pytest.mark.matrix
def test_a_gradient_fault_in_an_lstm(fixes_off):
    k = keras()
    embedding, lstm = k.layers.Embedding(3, 4), k.layers.RNN(k.layers.LSTMCell(4), name="lstm")
    model = k.Sequential([k.Input((4,)), embedding, lstm, k.layers.Dense(1)])
    with faults("noise", "scale:TanhGrad"):
        assert named(check(model)) == {("lstm", ("TanhGrad",))}


@pytest.mark.matrix
def test_a_loop_that_the_gpu_swaps_for_another_kernel(fixes_off, monkeypatch):
    """Keras 2 has Grappler put `gpu_lstm` in the loop's place."""
    import tensorflow as tf

    k = keras()
    if keras_modules.is_keras3(k):
        pytest.skip("Keras 3 chooses the kernel while it traces.")
    source, factor = keras_modules.source_module(k, "layers.rnn.lstm"), [1.0]

    def gpu_lstm(**arguments):
        *values, runtime = source.standard_lstm(**arguments, zero_output_for_mask=False)
        return (*(tf.tanh(value) * 0 + value * factor[0] for value in values), runtime)

    def model():
        lstm = k.layers.LSTM(3, name="lstm")
        lstm._could_use_gpu_kernel = True
        return k.Sequential([k.Input((3, 2)), lstm, k.layers.Dense(1)])

    monkeypatch.setattr(source, "gpu_lstm", gpu_lstm)
    with faults("noise"):
        healthy = check(model())
        assert healthy.ok and not healthy.counts["unsupported"]
        factor[0] = 1.01
        (culprit,) = check(model()).culprits
    assert culprit.layer == "lstm" and {"predict", "backward"} <= set(culprit.phases)


def test_layers_that_all_fall_back_have_not_passed(fixes_off):
    k = keras()
    report = check(
        k.Sequential([k.Input((4,), dtype="float64"), k.layers.Dense(2, dtype="float64")])
    )
    assert report.exit_code == 3 and "MatMul" in [item.op for item in report.fallbacks]


def test_a_wrong_optimizer_or_loss_is_no_layer_s_fault(fixes_off):
    model = mlp()
    model.compile("adam", "mae")
    op = "Sqrt" if keras_modules.is_keras3(keras()) else "ResourceApplyAdam"
    with faults(f"scale:{op}", "scale:Abs"):
        assert named(check(model)) == {("(optimizer)", (op,)), ("(loss)", ("Abs",))}


def test_half_precision_has_its_own_allowance(fixes_off):
    k = keras()
    half = {"dtype": "mixed_float16"}
    layers = [k.layers.Dense(16, activation="relu", name="a", **half), k.layers.Dense(4, **half)]
    model = k.Sequential([k.Input((16,)), *layers])
    with faults("noise", "fused_relu_dropped"):
        assert layers_of(check(model)) == {"a"}


def test_an_op_that_raises_is_a_culprit(fixes_off):
    with faults("error:Softmax"):
        report = check(mlp(loss=None))
    assert [(c.layer, c.ops, c.status) for c in report.culprits] == [("out", ("Softmax",), "error")]


def test_what_the_gpu_cannot_run_is_said_and_is_no_culprit(fixes_off):
    k = keras()
    conv = k.layers.Conv3D(2, 2, data_format="channels_first", name="conv")
    model = k.Sequential([k.Input((2, 3, 3, 3)), conv])
    report = check(model)
    assert not report.culprits
    assert "conv" in {result.layer for result in report.results if result.status == "unsupported"}
    assert any("It runs after `import tfmetal_compat`" in note for note in report.unchecked)
    fixed = check(model, with_fixes=True)
    assert fixed.ok and not fixed.counts["unsupported"]


def test_the_model_is_left_as_it_was(fixes_off):
    model = convnet()
    model.compile("adam", "mse")
    model.train_on_batch(np.ones((2, 6, 6, 2)), np.ones((2, 3)))

    def state():
        slots = model.optimizer.variables
        return [v.numpy() for v in [*model.variables, *(slots() if callable(slots) else slots)]]

    before = state()
    assert any(item.quantity == "weights" for item in check(model, steps=2).drift)
    for old, new in zip(before, state()):
        np.testing.assert_array_equal(old, new)


def test_weights_that_learned_without_their_relu_are_recognised(fixes_off):
    k = keras()
    x = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
    model = k.Sequential([k.Input((4,)), k.layers.Dense(8, activation="relu"), k.layers.Dense(1)])
    first, _, second, _ = model.get_weights()
    note = check(model, x, x @ first @ second, steps=0).weights
    assert "migrate" in note and "probably trained with the fault" in note
    note = check(model, x, np.maximum(x @ first, 0) @ second, steps=0).weights
    assert "probably trained without the fault" in note


@pytest.mark.parametrize("fault", ["fused_relu_dropped", "scale:ReluGrad", "scale:Conv2D"])
def test_a_reproduction_fails_with_the_fault_and_passes_without(fixes_off, fault):
    k = keras()
    conv = k.layers.Conv2D(2, 2, data_format="channels_first")
    name = 'a\'"""\\\nraise SystemExit #' if keras_modules.is_keras3(k) else "a"
    dense = k.layers.Dense(8, activation="relu", name=name)
    with faults(fault):
        (culprit,) = check(
            k.Sequential([k.Input((2, 3, 3)), conv, k.layers.Flatten(), dense])
        ).culprits
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            exec(culprit.reproduction, {})
    with faults("noise"):
        exec(culprit.reproduction, {})
    assert "tfmetal_compat" not in culprit.reproduction and len(culprit.reproduction) < 3000


def assert_reproduces(culprit, fault):
    with faults(fault), pytest.raises(AssertionError, match="Not equal to tolerance"):
        exec(culprit.reproduction, {})
    with faults("noise"):
        exec(culprit.reproduction, {})


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("kind", "fault"), [("GRU", "rnn_bias_dropped"), ("LSTM", "lstm_state_gradients_swapped")]
)
def test_a_recurrent_fault_is_reproduced(fixes_off, kind, fault):
    k = keras()
    x = k.Input((4, 3))
    state = [k.layers.Dense(3)(x[:, 0]) for _ in range(2)] if kind == "LSTM" else None
    y = getattr(k.layers, kind)(3, bias_initializer="random_normal")(x, initial_state=state)
    with faults(fault):
        culprits = check(k.Model(x, y)).culprits
    assert culprits
    for culprit in culprits:
        assert_reproduces(culprit, fault)


def test_a_reproduction_holds_the_real_inputs_only_if_random_ones_miss_the_fault(fixes_off):
    k = keras()
    model = k.Sequential([k.Input((40,)), k.layers.Activation("tanh")])
    x = np.zeros((2, 40), "float32")
    for largest, is_packed in (500, False), (44.001, True):  # The fault begins at 44.
        x[0, :2] = largest, -43
        with faults("tanh_nan"):
            (culprit,) = check(model, x, steps=0).culprits
        assert ("base64" in culprit.reproduction) == is_packed
        assert_reproduces(culprit, "tanh_nan")


def test_a_wrong_update_of_a_variable_is_reproduced(fixes_off):
    with faults("scale:AssignSubVariableOp"):
        (culprit,) = check(mlp()).culprits
    assert "tf.Variable" in culprit.reproduction
    assert_reproduces(culprit, "scale:AssignSubVariableOp")
