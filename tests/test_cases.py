"""Users' scripts in cases/ fail on the simulator, and pass after the import."""

import runpy

import pytest

import tfmetal_compat
from tests import support

# Script -> whether a Keras of this version is affected.
AFFECTED = {
    "adamw_fit": lambda keras: keras < (2, 14),
    "dense_relu": lambda keras: True,
    "grouped_conv": lambda keras: True,
    "jit_step": lambda keras: True,
    "sine_fit": lambda keras: not (3, 0) <= keras < (3, 7),  # These emit no BiasAdd.
    "slice_update": lambda keras: True,
    "unet3d": lambda keras: True,
}


def test_every_script_is_listed():
    assert {path.stem for path in (support.ROOT / "tests" / "cases").glob("*.py")} == set(AFFECTED)


@pytest.mark.matrix
@pytest.mark.device
@pytest.mark.parametrize("name", AFFECTED)
def test_case(fixes_off, name):
    import importlib.metadata

    import tensorflow as tf

    package = "tf_keras" if "tf_keras" in tf.keras.Model.__module__ else "keras"
    version = tuple(map(int, importlib.metadata.version(package).split(".")[:2]))
    if name == "slice_update" and version < (3,):
        pytest.skip("slice_update is new in Keras 3")
    path = str(support.ROOT / "tests" / "cases" / f"{name}.py")
    crashes = name == "slice_update" and support.eager_xla_op_crashes()
    if AFFECTED[name](version) and not crashes:
        with pytest.raises((AssertionError, AttributeError, ValueError, tf.errors.OpError)):
            runpy.run_path(path)
    tfmetal_compat.enable()
    runpy.run_path(path)
