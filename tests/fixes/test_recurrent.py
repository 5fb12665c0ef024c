"""LSTM and GRU on the fused kernel give what the generic cells give on the CPU."""

import random

import numpy as np
import pytest

import tfmetal_compat
from tests.simulator.helpers import assert_all_close, faults, launches, normal


def layer_and_cell(keras, kind, bidirectional=False, **options):
    layers = keras.layers
    made = [
        getattr(layers, kind)(4, **options),
        layers.RNN(getattr(layers, f"{kind}Cell")(4), **options),
    ]
    return [layers.Bidirectional(layer) for layer in made] if bidirectional else made


def results_and_gradients(layer, inputs, mask, graph):
    import tensorflow as tf

    def compute(x, *states):
        with tf.GradientTape() as tape:
            tape.watch([x, *states])
            y, *finals = tf.nest.flatten(layer(x, initial_state=list(states) or None, mask=mask))
            if y.shape.rank == 3 and mask is not None:  # What a masked step gives is not defined.
                y *= tf.cast(mask[:, ::-1] if getattr(layer, "go_backwards", 0) else mask, y.dtype)[
                    ..., None
                ]
            loss = sum(tf.reduce_sum(tf.sin(part + i)) for i, part in enumerate([y, *finals]))
        return [y, *finals, *tape.gradient(loss, [x, *states, *layer.trainable_weights])]

    run = tf.function(compute, autograph=False) if graph else compute
    return [result.numpy() for result in run(*map(tf.constant, inputs))]


def compare(keras, seed):
    import tensorflow as tf

    choose = random.Random(seed).choice
    kind, both = ["LSTM", "GRU"][seed % 2], choose([False, False, True])
    options = {"return_sequences": choose([False, True]), "return_state": choose([False, True])}
    options["go_backwards"] = not both and choose([False, True])
    fused, generic = layer_and_cell(keras, kind, both, **options)
    count = choose([0, 1, 1]) * (2 if kind == "LSTM" else 1) * (2 if both else 1)
    inputs = [normal(3, 6, 2, seed=seed), *(normal(3, 4, seed=seed + i) for i in range(count))]
    mask = choose([None, tf.sequence_mask([6, 1, 4]), tf.sequence_mask([2, 5, 3], 6)])
    with tf.device("CPU"):
        generic.build((None, 6, 2))
        weights = [normal(*w.shape, seed=seed + i) for i, w in enumerate(generic.weights)]
        generic.set_weights(weights)
        expected = results_and_gradients(generic, inputs, mask, graph=False)
    fused.build((None, 6, 2))
    fused.set_weights(weights)
    with launches() as ops:
        found = results_and_gradients(fused, inputs, mask, graph=seed % 4 < 2)
    assert {"CudnnRNN", "CudnnRNNBackprop"} <= {op.removesuffix("V3") for op in ops}
    assert_all_close(found, expected)


@pytest.mark.matrix
@pytest.mark.device
@pytest.mark.apple
@pytest.mark.parametrize("seed", range(8))
def test_values_and_gradients_match_the_generic_cells(seed):
    import importlib

    from tests.toolbox import all_keras

    for name in all_keras():
        compare(importlib.import_module(name), seed)


@pytest.mark.matrix
@pytest.mark.device
def test_a_gru_returns_its_state_whole_where_keras_splits_it(fixes_off):
    import tensorflow as tf

    def shapes():
        layer = tf.keras.layers.GRU(4, return_state=True)
        return [tuple(part.shape) for part in layer(tf.ones((3, 6, 2)))]

    raw = shapes()
    if raw == [(3, 4), (3, 4)]:
        pytest.skip("This Keras returns the state whole.")
    assert raw == [(3, 4), (4,), (4,), (4,)]
    tfmetal_compat.enable()
    assert shapes() == [(3, 4), (3, 4)]


@pytest.mark.device
@pytest.mark.parametrize("seed", range(4))
def test_the_cure_is_right_on_a_device_without_the_faults(seed):
    import tensorflow as tf

    with faults():
        compare(tf.keras, seed)
        tfmetal_compat.disable()
        compare(tf.keras, seed)


@pytest.mark.device
@pytest.mark.apple
def test_without_the_fix_they_differ(fixes_off):
    import tensorflow as tf

    with pytest.raises(AssertionError, match="Not equal"):
        compare(tf.keras, 1)


@pytest.mark.device
@pytest.mark.apple
@pytest.mark.parametrize(("mode", "gates"), [("lstm", 4), ("gru", 3)])
def test_inference_empty_rows_and_garbage_in_the_padding(mode, gates):
    import tensorflow as tf

    x, h, params = normal(3, 2, 2), normal(1, 2, 4), normal(gates * 4 * 8)
    x[1:, 0], x[:, 1] = np.nan, np.inf
    shared = {"params": params, "rnn_mode": mode, "is_training": False}
    y, last, *_ = tf.raw_ops.CudnnRNNV3(
        input=x, input_h=h, input_c=h, sequence_lengths=[1, 0], **shared
    )
    first, *_ = tf.raw_ops.CudnnRNN(input=x[:1, :1], input_h=h[:, :1], input_c=h[:, :1], **shared)
    assert_all_close([y[0, 0], last[0, 0], last[0, 1]], [first[0, 0], first[0, 0], h[0, 1]])
    assert not np.any(y[1:]) and not np.any(y[:, 1])


@pytest.mark.device
@pytest.mark.apple("1.2.0")
def test_a_stateful_layer_and_a_loaded_saved_model(tmp_path):
    import tensorflow as tf

    from tfmetal_compat.fixes.adamw import slots

    fused, generic = layer_and_cell(tf.keras, "GRU", stateful=True)
    for layer in (fused, generic):
        layer.build((2, 3, 2))
        layer.set_weights([normal(*weight.shape) for weight in layer.trainable_weights])
    module = tf.Module()
    module.held = [slots.plain(each) for each in (*fused.weights, *tf.nest.flatten(fused.states))]
    module.call = tf.function(lambda x: fused(x), [tf.TensorSpec((2, 3, 2))])
    tf.saved_model.save(module, str(tmp_path))
    loaded, x = tf.saved_model.load(str(tmp_path)), normal(2, 3, 2)
    assert_all_close([loaded.call(x) for _ in range(2)], [generic(x) for _ in range(2)])


@pytest.mark.device
def test_a_masked_bidirectional_grus_launches_do_not_grow_with_its_length():
    import tensorflow as tf

    def count(steps):
        layer = layer_and_cell(tf.keras, "GRU", bidirectional=True)[0]
        layer.build((None, steps, 2))
        mask = tf.sequence_mask([steps, 2])
        with launches() as ops:
            results_and_gradients(layer, [normal(2, steps, 2)], mask, graph=True)
        return sum(ops.values())

    assert count(40) <= count(5)
