"""Apple's kernels, Apple's graph pass and our own kernels run in one process."""

import json

import numpy as np
import pytest

import tfmetal_compat
from emulator import launcher
from tests import support
from tfmetal_compat._process import workers
from tfmetal_compat.parity.ops import reported
from tfmetal_compat.simulator import registry


@pytest.mark.apple
def test_apples_pass_loses_the_relu_and_our_kernels_cure_it(fixes_off):
    import tensorflow as tf

    @tf.function
    def dense(x):
        return tf.nn.relu(tf.nn.bias_add(tf.matmul(x, [[1.0, -1.0]]), [0.0, -1.0]))

    x = tf.constant([[10.0]])
    np.testing.assert_array_equal(dense(x), [[10, -11]])
    tfmetal_compat.enable()
    np.testing.assert_array_equal(dense(x), [[10, 0]])
    assert tfmetal_compat.status()["fixes"]["activations"]["route"] == "kernels"


def fused_kernels():
    """What the device's graph pass makes of the steps of two real Keras models."""
    import tensorflow as tf

    from tfmetal_compat.graph import recording

    tfmetal_compat.disable()
    layers, found = tf.keras.layers, []
    image = [layers.Conv2D(4, 2, activation=name) for name in ("relu", "relu6", "leaky_relu", None)]
    dense = [layers.Dense(4, name) for name in ("relu", "relu6", "leaky_relu", "tanh", "gelu")]
    for stack, shape in ([*image, layers.BatchNormalization()], (6, 6, 2)), (dense, (3,)):
        model = tf.keras.Sequential([tf.keras.Input(shape), *stack, layers.Flatten()])
        model.compile("sgd", "mse")
        with recording.record() as run:
            if stack is dense:
                model.train_on_batch(np.ones((2, *shape)), np.ones((2, 1)))
            else:  # In training only the simulator fuses a convolution's ReLU.
                model.predict_on_batch(np.ones((2, *shape)))
        fused = (node for node in run.nodes if node.op.startswith("_Fused"))
        found.append(sorted((node.op, *node.fused_ops) for node in fused))
    return found


@pytest.mark.apple(here=True)
def test_the_simulator_fuses_what_apples_pass_fuses(release):
    apples, ours = (
        workers.call(f"{__name__}:fused_kernels", timeout=600, env=env)
        for env in (support.emulated(release), support.simulated())
    )
    assert apples.ok and all(apples.value), apples.output
    assert ours.value == apples.value


@pytest.mark.apple("1.2.0", here=True)
def test_the_checker_finds_each_predicted_fault_and_the_import_cures_it(release):
    predicted = {name for name, fault in reported.KNOWN.items() if fault.is_predicted}
    raw = reported.find_faults(support.emulated(release), timeout=120)
    present = {name for name, found in raw.items() if found.status == "present"}
    assert predicted | {"fused_relu_dropped"} <= present
    fixed = reported.find_faults(support.emulated(release), timeout=120, with_fixes=True)
    assert {found.status for found in fixed.values()} == {"absent"}


@pytest.mark.apple("1.2.0", here=True)
def test_the_simulators_table_is_apples_registry(release):
    assert json.loads(launcher.registry(release)) == json.loads(registry.TABLE.read_bytes())


@pytest.mark.apple("0.8.0", "1.0.1")
def test_an_older_release_has_a_registry_and_its_pass_loses_the_relu(fixes_off, release):
    import tensorflow as tf

    assert "CudnnRNNV3" in launcher.registry(release)
    dense = tf.function(lambda x: tf.nn.relu(tf.nn.bias_add(x @ x, [-3.0, 0.0])))
    np.testing.assert_array_equal(dense(tf.eye(2)), [[-2, 0], [-3, 1]])
