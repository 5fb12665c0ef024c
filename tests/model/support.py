"""Small models, and a way to plant faults in the running simulator."""

import contextlib

import pytest
from packaging.version import Version

from tfmetal_compat import simulator
from tfmetal_compat._core import settings
from tfmetal_compat.install import keras_modules

LOST_RELU = ("MatMul", "BiasAdd", "Relu")


def keras():
    module = keras_modules.current()
    module.utils.set_random_seed(0)
    return module


def needs_a_lost_relu():
    if keras_modules.is_keras3(keras()) and Version(keras().version()) < Version("3.7"):
        pytest.skip("Dense emits no BiasAdd in Keras 3.0 to 3.6, so its ReLU is never lost")


@contextlib.contextmanager
def faults(*names):
    import tensorflow  # noqa: F401 (it loads the simulator)

    before = settings.simulated_faults()
    simulator.set_faults(list(names))
    try:
        yield
    finally:
        simulator.set_faults(before)


def check(model, *data, **options):
    from tfmetal_compat import parity

    return parity.check_model(model, *data, **{"steps": 1, **options})


def named(report):
    return {(culprit.layer, culprit.ops) for culprit in report.culprits}


def layers_of(report):
    return {culprit.layer for culprit in report.culprits}


def sgd():
    """Keras 2.11's own optimizers need XLA."""
    import tensorflow as tf

    optimizers = keras().optimizers
    if keras_modules.is_keras3(keras()):
        return optimizers.SGD(0.05)
    return (tf.keras.optimizers if tf.__version__ < "2.13" else optimizers).legacy.SGD(0.05)


def mlp(loss="sparse_categorical_crossentropy", name="hidden"):
    k = keras()
    hidden = k.layers.Dense(8, activation="relu", name=name)
    model = k.Sequential(
        [k.Input((4,)), hidden, k.layers.Dense(3, activation="softmax", name="out")]
    )
    if loss:
        model.compile(sgd(), loss)
    return model


def export(model, path):
    import tensorflow as tf

    if keras_modules.is_keras3(keras()):
        model.export(str(path))
    else:
        tf.saved_model.save(model, str(path))
    return path
