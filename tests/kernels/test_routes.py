"""What each route makes of a user's graph."""

import pytest

import tfmetal_compat
from tests.simulator.helpers import assert_all_close, faults, normal, on, with_gradients
from tfmetal_compat.fixes import kernel_library
from tfmetal_compat.fixes.kernel_library import KERNELS, NO_PLUGIN_PASS, ROUTES, STOCK, VARIABLE
from tfmetal_compat.native import sources

pytestmark = pytest.mark.device


def follow(monkeypatch, route):
    monkeypatch.setenv(VARIABLE, route)
    tfmetal_compat.enable(skip=["fusion"])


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


def test_an_op_that_the_plugin_gets_wrong_is_taken_over(fixes_off):
    import tensorflow as tf

    with faults("tanh_nan"):
        tfmetal_compat.enable(skip=["fusion"])
        got, ours, _ = recorded(lambda x: tf.nn.relu(tf.tanh(x)), [50.0])
        assert "replace the plugin's Tanh" in str(tfmetal_compat.status())
    assert (got.tolist(), ours) == ([1], {"Tanh", "Relu"})


@pytest.mark.parametrize("is_right", [True, False])
def test_the_plugins_fused_convolution_is_used_where_it_is_right(fixes_off, is_right):
    import tensorflow as tf

    def convolution(x, kernel, bias):
        return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias))

    with faults("default" if is_right else "fused_conv_dropped"):
        tfmetal_compat.enable()
        got, _, run = recorded(convolution, normal(1, 4, 4, 2), normal(3, 3, 2, 5), normal(5))
    assert got.min() == 0
    assert (("BiasAdd", "Relu") in [node.fused_ops for node in run.nodes]) == is_right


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


def test_a_forced_route_is_not_tested(fixes_off, monkeypatch, tmp_path):
    import tensorflow as tf

    monkeypatch.setenv("TFMETAL_COMPAT_CACHE", str(tmp_path))
    follow(monkeypatch, "Stock")
    got, ours, _ = recorded(dense(tf.nn.relu), *operands())
    assert (got.min(), ours, list(tmp_path.glob("verdicts/*/*"))) == (0, set(), [])
    found = tfmetal_compat.status()["fixes"]["activations"]
    assert found["route"] == STOCK and VARIABLE in found["route_reason"]


def test_a_library_that_does_not_load_leaves_stock_ops(fixes_off, monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(kernel_library, "load_error", lambda: "it is damaged")
    follow(monkeypatch, KERNELS)
    got, ours, _ = recorded(dense(tf.nn.relu), *operands())
    assert (got.min(), ours) == (0, set())
    assert "it is damaged" in tfmetal_compat.status()["fixes"]["activations"]["route_reason"]
