"""Each fault strikes where it says, and nowhere else."""

import signal

import pytest

from tests import support
from tests.simulator.helpers import faults, normal, on, with_gradients
from tests.simulator.test_kernels import need_variable_kernels
from tfmetal_compat._process import workers

LOSSES = {
    "fused_relu_dropped": {("matmul", "relu")},
    "fused_relu6_dropped": {("matmul", "relu6")},
    "fused_elu_dropped": {("matmul", "elu")},
    "fused_leaky_relu_dropped": {("matmul", "leaky_relu")},
    "fused_batch_matmul_dropped": {("batch", "relu")},
    "fused_conv_dropped": {("conv", "relu"), ("conv", "leaky_relu")},
    "none": set(),
}


def dense(x):
    import tensorflow as tf

    return tf.nn.relu(tf.nn.bias_add(x @ x, x[0]))


def ratios(function, *arguments, graph=False):
    expected = on("CPU", function, *arguments, graph=graph)
    return on("GPU", function, *arguments, graph=graph)[expected != 0] / expected[expected != 0]


@pytest.mark.device
def test_each_fusion_fault_loses_its_own_activation(fixes_off):
    import numpy as np
    import tensorflow as tf

    products = {
        "matmul": lambda x: x @ x,
        "batch": lambda x: tf.matmul(tf.stack([x, -x]), tf.stack([x, x]), adjoint_b=True),
        "conv": lambda x: tf.nn.conv2d(x[None, None], x[None, None], 1, "SAME"),
    }

    def layer(product, activation):
        return lambda x: getattr(tf.nn, activation)(tf.nn.bias_add(products[product](x), x[0]))

    x = tf.constant(normal(4, 4))
    layers = {key: layer(*key) for keys in LOSSES.values() for key in keys}
    for fault, lost in LOSSES.items():
        graphs = {key: tf.function(layer(*key), autograph=False) for key in layers}
        with faults(fault):
            assert {
                key for key in layers if not np.allclose(graphs[key](x), layers[key](x))
            } == lost


@pytest.mark.device
@pytest.mark.matrix
@pytest.mark.parametrize("fault", ["fused_relu_dropped", "fused_past_barrier"])
def test_barriers(fixes_off, fault):
    import tensorflow as tf

    def barred(x):
        snapshot = tf.raw_ops.Snapshot(input=tf.nn.bias_add(x @ x, x[0]))
        return tf.nn.relu(snapshot), tf.nn.relu(x @ -x + x[1])

    with faults(fault):
        for y in on("GPU", barred, normal(4, 4), graph=True):
            assert (y.min() < 0) == (fault == "fused_past_barrier")


@pytest.mark.device
def test_reported_wrong_results(fixes_off):
    import numpy as np
    import tensorflow as tf

    def wide(x):
        return tf.nn.conv2d(tf.ones([1, 1, 1, 1]), x, 1, "VALID")[0, 0, 0]

    symptoms = {
        "tanh_nan": lambda: np.isnan(tf.tanh(45.0)) and tf.tanh(43.0) == 1,
        "matmul_late": lambda: len({float((tf.eye(1) @ tf.eye(1))[0, 0]) for _ in range(11)}) > 1,
        "random_repeat": lambda: tf.random.uniform([]) == tf.random.uniform([]),
        "random_streams": lambda: (
            ratios(lambda seed: tf.random.stateless_normal([4], seed), [1, 2]) != 1
        ).all(),
        "sort_negative_zero": lambda: tf.sort(tf.range(1.0, 21), direction="DESCENDING")[16] == 0,
        "conv_wide_channels": lambda: wide(tf.reshape(tf.range(65537.0), [1, 1, 1, -1]))[0] > 0,
        "slice_gradient": lambda: on("GPU", with_gradients(lambda x: x[1]), normal(2, 1, 1, 2, 2))[
            1
        ][0].any(),
    }
    for fault, shows in symptoms.items():
        with faults():
            assert not shows(), fault
        with faults(fault):
            assert shows(), fault


@pytest.mark.device
def test_generic_faults_on_plain_and_fused_ops(fixes_off):
    import numpy as np
    import tensorflow as tf

    small, large = abs(normal(8, 8)), abs(normal(65537))
    with faults("scale:Exp", "last:Sqrt", "large:Square", "last:Less"):
        np.testing.assert_allclose(ratios(tf.exp, small), 1.002, rtol=1e-6)
        np.testing.assert_allclose(ratios(tf.exp, small.astype("float16")), 1.002, rtol=1e-3)
        assert np.flatnonzero(ratios(tf.sqrt, small) != 1).tolist() == [63]
        assert (ratios(tf.square, large[1:]) == 1).all() and (ratios(tf.square, large) > 1).all()
        assert tf.less([1.0, 1.0], 2.0).numpy().tolist() == [True, False]
        assert (ratios(tf.tanh, small) == 1).all()
    for op in ("Relu", "BiasAdd", "_FusedMatMul"):
        with faults(f"scale:{op}"):
            np.testing.assert_allclose(ratios(dense, small, graph=True), 1.002, rtol=1e-5)


@pytest.mark.device
def test_a_fault_leaves_the_ops_input_alone(fixes_off):
    import tensorflow as tf

    need_variable_kernels()
    x = tf.constant([1.0, 2.0])
    with faults("scale:Transpose", "scale:AssignVariableOp"):
        assert tf.transpose(x)[0] > 1 and tf.Variable(x)[0] > 1
    assert x.numpy().tolist() == [1, 2]


@pytest.mark.device
@pytest.mark.parametrize("op", ["AssignAddVariableOp", "ResourceScatterAdd"])
def test_generic_faults_on_variables(fixes_off, op):
    import tensorflow as tf

    need_variable_kernels()
    variable = tf.Variable([1.0])
    with faults(f"scale:{op}"):
        variable.assign_add([1.0]).scatter_add(tf.IndexedSlices(tf.zeros([1]), [0]))
    assert variable.numpy()[0] == pytest.approx(2.004)


@pytest.mark.device
def test_a_fault_can_wait_for_the_nth_launch(fixes_off):
    import tensorflow as tf

    with faults("error:Exp:3"):
        tf.exp(1.0), tf.exp(1.0)
        with pytest.raises(tf.errors.InternalError, match="error in Exp"):
            tf.exp(1.0)


@pytest.mark.device
def test_noise_is_small_seeded_and_only_in_inexact_ops(fixes_off):
    import tensorflow as tf

    def ulps(function):
        bits = [on(device, function, normal(999)).view("int32") for device in ("GPU", "CPU")]
        return (bits[0] - bits[1]).tolist()

    with faults("noise:1"):
        first = ulps(tf.exp)
        assert set(first) == {-2, -1, 0, 1, 2} and ulps(tf.exp) == first
        assert set(ulps(tf.abs)) == {0}
    with faults("noise:2"):
        assert ulps(tf.exp) != first


@pytest.mark.device
def test_leak(fixes_off):
    import resource
    from pathlib import Path

    import tensorflow as tf

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    tf.exp(1.0)
    before = resident()
    with faults("leak:Exp"):
        for _ in range(200):
            tf.exp(1.0)
    assert resident() - before > 50 << 20


def run_dense_and_exp():
    import tensorflow as tf

    tf.exp(1.0)
    return float(on("GPU", dense, normal(4, 4), graph=True).min())


def test_trace_and_abort(tmp_path):
    trace = tmp_path / "trace"
    env = support.simulated(
        ["abort:MatMul"], TFMETAL_COMPAT="off", TFMETAL_COMPAT_SIM_TRACE=str(trace)
    )
    outcome = workers.call(f"{__name__}:run_dense_and_exp", timeout=300, env=env)
    assert outcome.status == "crash" and signal.SIGABRT.name in outcome.message
    assert trace.read_text().split() == ["Exp", "StridedSlice", "_FusedMatMul"]


def test_remapper_fault_and_hang():
    env = support.simulated(["fused_relu_dropped_remapper", "hang:Exp:2"], TFMETAL_COMPAT="off")
    with workers.Worker(env) as worker:
        assert worker.call(f"{__name__}:run_dense_and_exp", timeout=300).value < 0
        assert worker.call(f"{__name__}:run_dense_and_exp", timeout=2).status == "timeout"
