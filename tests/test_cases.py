"""Users' scripts in cases/ pass after the import. Those about a fault fail without it."""

import importlib.metadata
import importlib.util
import runpy

import pytest

import tfmetal_compat
from tests import support

CASES = support.ROOT / "tests" / "cases"
# Script -> whether a Keras of this version is affected.
REPORTED = {
    "adamw_fit": lambda keras: keras < (2, 14),
    "dense_relu": lambda keras: True,
    "grouped_conv": lambda keras: True,
    "jit_step": lambda keras: True,
    "sine_fit": lambda keras: not (3, 0) <= keras < (3, 7),  # These emit no BiasAdd.
    "slice_update": lambda keras: True,
    "unet3d": lambda keras: True,
}
# Where a prediction does not hold everywhere: by Keras's version and the plugin's release.
PREDICTED = {
    "relu6_batched": lambda keras, release: (3, 7) <= keras < (3, 15),
    "seeded_noise": lambda keras, release: release != "1.1.0",
    "two_models": lambda keras, release: keras < (3,),
}
ON_KERAS_2 = ("two_models",)  # Keras 3 does not show it.
NEED_KERAS_3 = ("slice_update", "ctc_loss")


def names(folder):
    return sorted(path.stem for path in (CASES / folder).glob("*.py"))


def keras_version(legacy=False):
    return tuple(
        map(int, importlib.metadata.version("tf_keras" if legacy else "keras").split(".")[:2])
    )


def version_in_use(name):
    import tensorflow as tf

    version = keras_version(legacy="tf_keras" in tf.keras.Model.__module__)
    if name in NEED_KERAS_3 and version < (3,):
        pytest.skip("It needs Keras 3.")
    return version


def test_every_reported_script_is_listed():
    assert names("reported") == sorted(REPORTED)


@pytest.mark.matrix
@pytest.mark.device
@pytest.mark.apple
@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_failure(fixes_off, name):
    import tensorflow as tf

    path = str(CASES / "reported" / f"{name}.py")
    crashes = name == "slice_update" and support.eager_xla_op_crashes()
    if REPORTED[name](version_in_use(name)) and not crashes:
        with pytest.raises((AssertionError, AttributeError, ValueError, tf.errors.OpError)):
            runpy.run_path(path)
    tfmetal_compat.enable()
    runpy.run_path(path)


@pytest.mark.slow
@pytest.mark.apple(here=True)
@pytest.mark.device(here=True)
@pytest.mark.parametrize("name", names("plugin"))
def test_a_predicted_fault(name, release):
    """In processes of their own, since the plugin's caches outlive a fix, and some faults abort."""
    legacy = name in ON_KERAS_2 and bool(importlib.util.find_spec("tf_keras"))
    env = support.on_device(release, TF_USE_LEGACY_KERAS=str(int(legacy)))
    path = CASES / "plugin" / f"{name}.py"
    is_affected = PREDICTED.get(name, lambda *_: True)(keras_version(legacy), release)
    assert (support.python(path, env=env).returncode != 0) == is_affected
    code = f"import runpy, tfmetal_compat; runpy.run_path({str(path)!r})"
    assert "compat: warning" not in support.script(code, env=env).stderr


@pytest.mark.matrix
@pytest.mark.device
@pytest.mark.apple("1.2.0")
@pytest.mark.parametrize("name", names("harm"))
def test_the_import_does_no_harm(name):
    runpy.run_path(str(CASES / "harm" / f"{name}.py"))


@pytest.mark.device
@pytest.mark.apple("1.2.0")
@pytest.mark.parametrize("name", ["ctc_loss", "ctc_sparse_labels"])
def test_an_op_without_a_gpu_kernel_is_reached(fixes_off, name):
    import tensorflow as tf

    version_in_use(name)
    path = str(CASES / "reach" / f"{name}.py")
    with pytest.raises(tf.errors.OpError):
        runpy.run_path(path)
    tfmetal_compat.enable()
    runpy.run_path(path)


@pytest.mark.slow
def test_a_joblib_worker_is_reached(tmp_path):
    pytest.importorskip("joblib")
    script = tmp_path / "search.py"
    script.write_text(
        "import tfmetal_compat\n" + (CASES / "reach" / "joblib_worker.py").read_text()
    )
    result = support.python(script, env=support.simulated())
    assert result.returncode == 0, result.stderr
