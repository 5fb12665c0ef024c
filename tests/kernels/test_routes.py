"""What each route makes of a user's graph."""

import pytest
from tfmetal_compat.fixes.activations.choice import KERNELS, NO_PLUGIN_PASS, ROUTES, STOCK, Choice

import tfmetal_compat
from tests.simulator.helpers import assert_all_close, faults, normal, on, with_gradients
from tfmetal_compat.fixes import activations
from tfmetal_compat.fixes.activations import ladder
from tfmetal_compat.native import sources

pytestmark = pytest.mark.device


def follow(monkeypatch, route, **fields):
    monkeypatch.setattr(ladder, "_settled", {})
    ladder.impose(Choice(route, **{"right_routes": [route], **fields}))
    tfmetal_compat.enable()


def recorded(function, *arguments, device="GPU:0"):
    """The results of a graph, our ops in it without their prefix, and all that ran."""
    from tfmetal_compat.graph import recording

    with recording.record() as run:
        results = on(device, function, *arguments, graph=True)
    ours = [op for op in run.ops_on("GPU") if op.startswith(sources.OP_PREFIX)]
    return results, {op.removeprefix(sources.OP_PREFIX) for op in ours}, run


def dense(activation):
    import tensorflow as tf

    return lambda x, kernel, bias: activation(tf.nn.bias_add(tf.matmul(x, kernel), bias))


def operands():
    return normal(5, 6), normal(6, 7, seed=1), normal(7, seed=2)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.matrix
def test_each_route_trains_every_activation_as_the_cpu_does(fixes_off, route, monkeypatch):
    import tensorflow as tf

    def network(x, kernel, bias):
        nn = tf.nn
        steps = [nn.relu, nn.relu6, lambda v: nn.leaky_relu(v, 0.1), nn.elu, nn.selu, nn.softplus]
        steps += [nn.softsign, tf.tanh, tf.sigmoid, tf.math.erf]
        return tf.add_n([dense(f)(x * (1 + i / 8), kernel, bias) for i, f in enumerate(steps)])

    expected = on("CPU:0", with_gradients(network), *operands())
    assert abs(on("GPU:0", network, *operands(), graph=True) - expected[0]).max() > 1
    follow(monkeypatch, route)
    results, ours, run = recorded(with_gradients(network), *operands())
    assert_all_close(results, expected, 1e-3)
    if route == KERNELS:
        assert {"BiasRelu", "ReluGrad", "LeakyRelu", "SoftsignGrad", "Softplus"} <= ours
        assert ours & {"Elu", "BiasElu"}  # TensorFlow 2.22's gradient reads the input too.
        assert not ours & {"Tanh", "BiasTanh", "TanhGrad", "BiasSigmoid", "Erf"}
        assert not set(run.ops_on("CPU")) & {*sources.activations(), *sources.gradients()}
    else:
        assert not ours


@pytest.mark.matrix
def test_the_plugins_pass_is_off_from_the_first_call_until_the_fix_is(fixes_off, monkeypatch):
    import tensorflow as tf

    with faults("fused_past_barrier"):
        follow(monkeypatch, NO_PLUGIN_PASS)
        assert on("GPU:0", dense(tf.nn.relu), *operands(), graph=True).min() == 0
        tfmetal_compat.enable(skip=["activations"])
        assert on("GPU:0", dense(tf.nn.relu), *operands(), graph=True).min() < 0


def test_channels_first_bias_is_fused(fixes_off, monkeypatch):
    import numpy as np
    import tensorflow as tf

    follow(monkeypatch, KERNELS)
    x, bias = normal(2, 3, 4, 3), normal(3, seed=1)
    for layout, shaped in [("NCHW", bias[:, None, None]), ("NHWC", bias)]:
        got, ours, _ = recorded(lambda x, b, f=layout: tf.nn.relu(tf.nn.bias_add(x, b, f)), x, bias)
        np.testing.assert_array_equal(got, np.maximum(x + shaped, 0))
        assert ours == {"BiasRelu"}


def test_a_sum_that_is_also_returned_is_not_fused(fixes_off, monkeypatch):
    import tensorflow as tf

    follow(monkeypatch, KERNELS)
    (total, active), ours, _ = recorded(dense(lambda v: (v, tf.nn.relu(v))), *operands())
    assert ours == {"Relu"}
    assert total.min() < 0 == active.min()


def test_cpu_work_and_other_types_get_no_kernel(fixes_off, monkeypatch):
    import tensorflow as tf

    follow(monkeypatch, KERNELS)
    assert not recorded(dense(tf.nn.elu), *operands(), device="CPU:0")[1]
    assert not recorded(dense(tf.nn.elu), *(part.astype("float64") for part in operands()))[1]
    data = tf.data.Dataset.from_tensors([-1.0, 2.0]).map(tf.nn.relu)
    assert next(iter(data)).numpy().tolist() == [0, 2]


def test_an_op_that_the_plugin_gets_wrong_is_taken_over(fixes_off, monkeypatch):
    import tensorflow as tf

    with faults("tanh_nan"):
        follow(monkeypatch, STOCK, right_routes=[KERNELS, STOCK], wrong_ops=["Tanh"])
        got, ours, _ = recorded(lambda x: tf.nn.relu(tf.tanh(x)), [50.0])
    assert (got.tolist(), ours) == ([1], {"Tanh"})


def test_a_proven_fusion_stays_for_convolutions_only(fixes_off, monkeypatch):
    import tensorflow as tf

    def convolution(x, kernel, bias):
        return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias))

    follow(monkeypatch, KERNELS, kept_fusions=["Relu"])
    _, ours, run = recorded(convolution, normal(1, 4, 4, 2), normal(3, 3, 2, 5), normal(5))
    assert not ours
    assert ("BiasAdd", "Relu") in [node.fused_ops for node in run.nodes]
    assert recorded(dense(tf.nn.relu), *operands())[1] == {"BiasRelu"}


@pytest.mark.parametrize("route", [KERNELS, NO_PLUGIN_PASS])
def test_saved_models_stay_stock(fixes_off, route, monkeypatch, tmp_path):
    import tensorflow as tf

    follow(monkeypatch, route)
    module = tf.Module()
    module.call = tf.function(dense(tf.nn.relu), autograph=False)
    assert module.call(*operands()).numpy().min() == 0
    tf.saved_model.save(module, str(tmp_path))
    saved = (tmp_path / "saved_model.pb").read_bytes()
    assert b"Relu" in saved
    assert sources.OP_PREFIX.encode() not in saved


def test_another_fix_can_send_an_eager_op_to_a_kernel(fixes_off, monkeypatch):
    import tensorflow as tf

    from tfmetal_compat.runtime.rules import Rule

    rule = Rule(["Tanh"], activations.run_kernel, when=activations.kernel_serves)
    monkeypatch.setattr(activations, "HOOKS", activations.HOOKS._replace(rules=lambda: [rule]))
    with faults("tanh_nan"):
        follow(monkeypatch, KERNELS)
        assert tf.tanh([50.0]).numpy() == 1
        follow(monkeypatch, STOCK)
        assert tf.tanh([50.0]).numpy() != 1


def test_a_forced_route_is_not_tested(monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(ladder, "_test", lambda: pytest.fail("The ladder ran."))
    monkeypatch.setenv(ladder.VARIABLE, "Stock")
    got, ours, _ = recorded(dense(tf.nn.relu), *operands())
    assert (got.min(), ours) == (0, set())
    found = tfmetal_compat.status()["fixes"]["activations"]
    assert found["route"] == STOCK
    assert ladder.VARIABLE in found["route_reason"]


def test_only_a_graph_with_an_activation_starts_the_ladder(monkeypatch):
    import tensorflow as tf

    asked = []
    monkeypatch.setattr(ladder, "settle", lambda: asked.append(1) or Choice(STOCK))
    on("GPU:0", dense(tf.square), *operands(), graph=True)
    on("GPU:0", dense(tf.nn.relu), *operands())
    on("CPU:0", dense(tf.nn.relu), *operands(), graph=True)
    tfmetal_compat.status()
    assert not asked
    on("GPU:0", dense(tf.nn.relu), *operands(), graph=True)
    assert asked


def test_a_library_that_no_longer_builds_moves_to_the_next_right_route(monkeypatch):
    import tensorflow as tf

    from tfmetal_compat.errors import UnavailableError
    from tfmetal_compat.native import library

    def load():
        raise UnavailableError("no C++ compiler was found")

    monkeypatch.setattr(library, "load", load)
    monkeypatch.setattr(ladder, "_settled", {})
    monkeypatch.setenv(ladder.VARIABLE, KERNELS)
    assert on("GPU:0", dense(tf.nn.relu), *operands(), graph=True).min() == 0
    assert activations.details()["route"] == STOCK
    assert "no C++ compiler" in activations.details()["route_reason"]
