"""The runtime leaves no trace, and never makes a working script fail."""

import contextlib
import gc
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfmetal_compat

pytestmark = [pytest.mark.matrix, pytest.mark.device]


def rewritten_names():
    from tfmetal_compat.graph import functions

    gc.collect()
    return {name for name in functions.names() if "__tfmetal_compat" in name or "lowered" in name}


@contextlib.contextmanager
def activations_rules(monkeypatch, *rules):
    """Runs with these rules in place of the real ones, and yields the warnings."""
    from tests.toolbox import warnings_given
    from tfmetal_compat.fixes import activations

    monkeypatch.setattr(activations, "HOOKS", activations.HOOKS._replace(rules=lambda: rules))
    with warnings_given() as warnings:
        tfmetal_compat.enable(only=["activations"])
        yield warnings
    tfmetal_compat.disable()


def test_rewritten_copies_go_with_their_functions_and_with_disable():
    import tensorflow as tf

    from tests.toolbox import dense_relu, ones

    def noisy(x):
        return dense_relu(x + tf.random.stateless_uniform([], [1, 2]))

    kept = tf.function(dense_relu)
    kept(ones())
    before = rewritten_names()
    assert before
    for _ in range(3):
        tf.function(lambda x: noisy(x), jit_compile=True)(ones())
    gc.collect()
    assert rewritten_names() == before
    tfmetal_compat.disable()
    assert rewritten_names() == set()


@pytest.mark.parametrize("nested", [False, True])
def test_errors_show_the_users_line(nested):
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec(None)])
    def broken(x):
        return tf.matmul(tf.nn.relu(x), x)

    call = tf.function(lambda x: broken(x) + 1, [tf.TensorSpec(None)]) if nested else broken
    messages = []
    for switch in (tfmetal_compat.enable, tfmetal_compat.disable):
        switch()
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            call(tf.ones((2, 3)))
        messages.append(str(caught.value))
    assert "tfmetal_compat_" not in messages[0]
    assert ("test_safety.py" in messages[0]) == ("test_safety.py" in messages[1])
    assert nested or "test_safety.py" in messages[0]


def test_many_threads():
    import tensorflow as tf

    from tests.toolbox import dense_relu, first, ones

    shared = tf.function(dense_relu).get_concrete_function(ones())

    def work(index):
        own = tf.function(lambda x: dense_relu(x) + index, autograph=False)
        return first(shared(ones())) + first(own(ones()))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(24))) == list(range(24))


@pytest.mark.parametrize("broken", ["lower", "when", "kernel"])
@pytest.mark.parametrize("eager", [False, True])
def test_a_broken_rule_leaves_the_original_and_one_warning(fixes_off, monkeypatch, broken, eager):
    import tensorflow as tf

    from tfmetal_compat.runtime.rules import Rule

    def fail(*arguments):
        raise AttributeError("moved")

    def without_kernel(op, x):
        return tf.raw_ops.NcclBroadcast(input=x, shape=[])

    rule = {
        "lower": Rule(["Exp"], fail),
        "when": Rule(["Exp"], fail, when=fail),
        "kernel": Rule(["Exp"], without_kernel),
    }[broken]
    exp = tf.exp if eager else tf.function(lambda x: tf.exp(x))
    with activations_rules(monkeypatch, rule) as warnings:
        assert [float(exp(tf.zeros([]))) for _ in range(2)] == [1, 1]
    assert len(warnings) == 1
    assert "the fix activations is off" in warnings[0]


def test_a_missing_private_api_turns_fixes_off_with_a_warning(fixes_off, monkeypatch):
    import tensorflow as tf
    from tensorflow.python import pywrap_tfe

    monkeypatch.delattr(pywrap_tfe, "TFE_Py_ExecuteCancelable")
    with activations_rules(monkeypatch) as warnings:
        assert float(tf.function(tf.nn.relu)(tf.ones([]))) == 1
        assert (
            "TFE_Py_ExecuteCancelable" in tfmetal_compat.status()["fixes"]["activations"]["state"]
        )
    assert len(warnings) == 1
    assert "activations" in warnings[0]


@pytest.mark.parametrize("seed", range(6))
def test_splicing_keeps_what_random_graphs_compute(fixes_off, monkeypatch, seed):
    """Rules with several outputs, effects, absorbed producers, control flow and rules inside."""
    import numpy as np
    import tensorflow as tf

    from tfmetal_compat.runtime import rule_book
    from tfmetal_compat.runtime.rules import Rule

    def follows_neg(op):
        producer = op.producer(0)
        return producer is not None and producer.type == "Neg" and op.is_sole_consumer(0)

    rules = [
        Rule(["Tanh"], lambda op, x: -tf.tanh(x), when=follows_neg, absorbs=0),
        Rule(["Neg"], lambda op, x: tf.cond(tf.reduce_sum(x) < 1e30, lambda: -x, lambda: x)),
        Rule(["Sub"], lambda op, x, y: x + (-y)),
        Rule(["Split"], lambda op, axis, x: op.rerun(axis, tf.reverse(x, [0]) * 1)[::-1]),
        Rule(["StopGradient"], lambda op, x: x),
        Rule(
            ["AssignAddVariableOp"],
            lambda op, v, x: tf.raw_ops.AssignSubVariableOp(resource=v, value=-x),
        ),
    ]
    total = tf.Variable([0.0, 0.0])
    steps = [
        lambda a, b: a - b,
        lambda a, b: tf.tanh(-a),
        lambda a, b: tf.concat(tf.split(a, 2)[::-1], 0),
        lambda a, b: tf.stop_gradient(a),
        lambda a, b: total.assign_add(a) * 0.5,
        lambda a, b: tf.cond(a[0] > b[0], lambda: a - 1, lambda: -b),
    ]

    def graph(x):
        draw, values = random.Random(seed), [x, x * x]
        total.assign([0.0, 0.0])
        for _ in range(25):
            with tf.control_dependencies([draw.choice(values)]):
                values.append(draw.choice(steps)(draw.choice(values), draw.choice(values)))
        return tf.stack([*values[-12:], total])

    x = tf.constant([0.3, -1.2])
    expected, before = graph(x), rule_book.fired["activations"]
    with activations_rules(monkeypatch, *rules) as warnings:
        for run in (tf.function(graph, autograph=False), graph):
            np.testing.assert_allclose(run(x), expected, rtol=1e-5, atol=1e-6)
    assert not warnings
    assert rule_book.fired["activations"] > before + 20


def test_work_on_the_cpu_is_left_alone():
    import tensorflow as tf

    from tests.toolbox import dense_relu, executed_ops, ones

    function = tf.function(dense_relu)
    with tf.device("/CPU:0"):
        function(ones())
    assert not rewritten_names()
    assert any(device == "GPU" for op, device in executed_ops(function, ones()) if "TfMetal" in op)


def test_without_soft_placement():
    import tensorflow as tf

    from tests.toolbox import dense_relu, first, ones

    @tf.function
    def pinned(x):
        with tf.device("/GPU:0"):
            return dense_relu(x)

    tf.config.set_soft_device_placement(False)
    try:
        assert first(pinned(ones())) == 0
    finally:
        tf.config.set_soft_device_placement(True)
