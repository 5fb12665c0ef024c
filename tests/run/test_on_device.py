"""`run` on the simulator: the fixes, the placement report and restarts."""

import re
import textwrap

import pytest

from tests import support

LOST_RELU = """

    import tensorflow as tf
    tf.config.threading.set_inter_op_parallelism_threads(2)  # Fails once the runtime has started.
    layer = tf.function(lambda x, w, b: tf.nn.relu(tf.nn.bias_add(x @ w, b)))
    print(float(layer(-tf.ones([1, 1]), tf.ones([1, 1]), tf.zeros([1]))[0, 0]))
    tf.math.cos(tf.ones([2])), tf.exp(tf.constant([1.0], tf.float64))
    with tf.device("CPU"):
        tf.tanh(tf.ones([2]))
    tf.function(lambda x: x @ x)(tf.eye(2))
"""


def run(tmp_path, code, *options, **variables):
    (tmp_path / "job.py").write_text(textwrap.dedent(code))
    env = support.plain(**variables)
    return support.cli("run", "--simulate", *options, "job.py", cwd=tmp_path, env=env)


@pytest.mark.matrix
def test_the_fixes_are_on_and_the_placement_is_told(tmp_path):
    result = run(tmp_path, LOST_RELU, "--placement")
    assert (result.returncode, result.stdout) == (0, "0.0\n"), result.stderr
    report = result.stderr[result.stderr.index("Placement on the simulated device") :]
    assert "MatMul" in report[: report.index("On the CPU")]
    assert re.search(r"has no kernel:\n.*Cos 1", report)
    assert re.search(r"no float64 kernel:\n.*Exp 1", report)
    assert re.search(r"by the script.*:\n.*Tanh 1", report)
    assert re.search(r"activations +\d+  route kernels", report)
    assert re.search(r"replaced no op: .*adamw", report)


def test_a_skipped_fix_stays_off_and_a_traceback_holds_no_frame_of_ours(tmp_path):
    code = LOST_RELU + "    tf.nn.conv3d(tf.ones([1] * 5), tf.ones([2] * 5), [1] * 5, 'SAME')"
    result = run(tmp_path, code, TFMETAL_COMPAT_SKIP="activations")
    assert (result.returncode, result.stdout) == (1, "-1.0\n")
    assert 'job.py", line' in result.stderr and "tfmetal_compat/" not in result.stderr


HANGS_MIDWAY = """
    import os
    import numpy as np
    import tensorflow as tf
    from tensorflow import keras
    from tfmetal_compat import simulator

    class Trouble(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2 and not os.path.exists("hung"):
                open("hung", "w").close()
                simulator.set_faults("hang:MatMul:7")
        def on_epoch_end(self, epoch, logs=None):
            print(epoch, flush=True)

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, use_bias=False)])
    model.compile("sgd", "mse")
    callbacks = [keras.callbacks.BackupAndRestore("backup"), Trouble()]
    model.fit(np.ones((64, 4)), np.ones(64), 8, epochs=4, callbacks=callbacks, verbose=0)
    print("steps", int(model.optimizer.iterations.numpy()))
"""


def test_a_job_whose_kernel_hangs_finishes_with_no_epoch_lost(tmp_path):
    result = run(tmp_path, HANGS_MIDWAY, "--restart", 2, "--stall-seconds", 1)
    assert (result.returncode, result.stdout) == (0, "0\n1\n2\n3\nsteps 32\n"), result.stderr
    assert re.search(r"stalled: training step \d of epoch 3", result.stderr)
    assert result.stderr.count("the script stalled; restart") == 1


@pytest.mark.slow
def test_a_custom_loop_that_hangs_is_ended(tmp_path):
    code = "import tensorflow as tf\nfor _ in range(9): tf.tanh(tf.ones([2])).numpy()"
    result = run(tmp_path, code, "--faults", "hang:Tanh:5", "--restart", 0, "--stall-seconds", 0.3)
    assert result.returncode == 75
    assert "TensorFlow has been idle" in result.stderr and "tf.tanh" in result.stderr
