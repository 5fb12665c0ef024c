"""What the import does, and does not do, in a fresh process."""

import json

import pytest

import tfmetal_compat
from tests import support

DENSE = """
dense = tf.function(lambda x: tf.nn.relu(tf.nn.bias_add(x @ -tf.ones((10, 5)), -tf.ones(5))))
value = lambda: int(dense(tf.ones((1, 10)))[0, 0])
"""


def ours(result):
    return [line for line in result.stderr.splitlines() if line.startswith("tfmetal-compat:")]


@pytest.mark.no_tensorflow
def test_it_loads_no_tensorflow_and_prints_nothing():
    result = support.script("""
        import json, sys, tfmetal_compat
        print(json.dumps(tfmetal_compat.status()))
        assert not {"tensorflow", "keras", "numpy", "rich"} & set(sys.modules)
    """)
    status = json.loads(result.stdout)
    assert (status["enabled"], status["active"], result.stderr) == (True, [], "")
    assert all(fix["reason"] for fix in status["fixes"].values())


@pytest.mark.no_tensorflow
@pytest.mark.parametrize("imports", ["logging, tfmetal_compat", "tfmetal_compat, logging"])
def test_a_script_can_take_over_the_logger(imports):
    result = support.script(f"""
        import sys, {imports}
        logger = logging.getLogger("tfmetal_compat")
        logger.handlers[:] = [logging.StreamHandler(sys.stdout)]
        from tfmetal_compat._core import notices
        notices.inform("hello")
    """)
    assert (result.stdout, result.stderr) == ("hello\n", "")


@pytest.mark.matrix
@pytest.mark.parametrize(
    "imports",
    [
        "import tfmetal_compat, tensorflow as tf",
        "import keras, tensorflow as tf, tfmetal_compat",
    ],
)
def test_before_or_after_tensorflow_and_settings_still_work(imports):
    code = f"""{imports}
tfmetal_compat.status()
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.set_visible_devices(tf.config.list_physical_devices("GPU"), "GPU")
{DENSE}
print(value(), type(tf.keras.optimizers.get("adamw")).__name__)
tfmetal_compat.disable()
print(value())
tfmetal_compat.enable(skip=["activations"])
print(value())
tfmetal_compat.enable(only=["activations"])
print(value(), *tfmetal_compat.status()["active"])
"""
    result = support.script(code, env=support.simulated())
    assert result.stdout.split() == ["0", "AdamW", "-11", "-11", "0", "activations"]
    assert sum("fixes on for the simulated METAL device" in line for line in ours(result)) == 1
    assert "TFMETAL_COMPAT_SKIP=activations" in result.stderr
    assert "warning" not in "".join(ours(result))


def test_without_metal_nothing_changes():
    result = support.script("""
        import tensorflow as tf
        from tensorflow.python import pywrap_tfe
        adam = tf.keras.optimizers.Adam
        look = lambda: ({**vars(pywrap_tfe)}, {**vars(adam)})
        before = look()
        import tfmetal_compat
        assert look() == before
        tf.function(tf.nn.relu)(1.0)
        assert look() == before and not tfmetal_compat.status()["active"]
    """)
    assert not ours(result)


def test_with_the_gpu_hidden_the_hook_leaves():
    result = support.script(
        """
        import tfmetal_compat, tensorflow as tf
        from tensorflow.python import pywrap_tfe
        tf.config.set_visible_devices([], "GPU")
        tf.keras.layers.Conv2D(4, 2, groups=2)(tf.ones((1, 3, 3, 4)))
        assert "tfmetal" not in repr(pywrap_tfe.TFE_Py_Execute.__module__)
        assert set(tfmetal_compat.status()["active"]) <= {"adamw"}
        """,
        env=support.simulated(),
    )
    assert "ReLU" not in result.stderr


@pytest.mark.no_tensorflow
@pytest.mark.parametrize(
    ("variables", "enabled", "xla", "warning"),
    [
        ({"TFMETAL_COMPAT": " OFF "}, False, "off", ""),
        ({"TFMETAL_COMPAT": "0"}, False, "off", ""),
        ({"TFMETAL_COMPAT": "True"}, True, "waiting", ""),
        ({"TFMETAL_COMPAT": "maybe"}, True, "waiting", "none of auto, on, off"),
        ({"TFMETAL_COMPAT_SKIP": "AdamW, XLA"}, True, "off", ""),
        ({"TFMETAL_COMPAT_SKIP": "activation"}, True, "waiting", "Did you mean 'activations'"),
    ],
)
def test_variables(variables, enabled, xla, warning):
    code = "import json, tfmetal_compat; print(json.dumps(tfmetal_compat.status()))"
    result = support.script(code, env=support.plain(**variables))
    status = json.loads(result.stdout)
    assert status["enabled"] is enabled
    assert status["fixes"]["xla"]["state"].startswith(xla)
    assert warning in result.stderr
    assert bool(warning) == bool(result.stderr)


@pytest.mark.no_tensorflow
def test_an_unknown_fix_is_refused_and_changes_nothing():
    before = tfmetal_compat.status()
    with pytest.raises(ValueError, match="Did you mean 'conv3d'"):
        tfmetal_compat.enable(skip=["conv3"])
    assert tfmetal_compat.status() == before
