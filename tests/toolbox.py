"""TensorFlow helpers for tests that run in the child process."""

import contextlib
import logging

import numpy as np
import pytest
import tensorflow as tf

import tfmetal_compat
from tfmetal_compat._core import log, notices
from tfmetal_compat.fixes import shim
from tfmetal_compat.install import keras_modules


def dense_relu(x, activation=tf.nn.relu):
    """0 is right for `ones()`; without its activation it gives -11."""
    return activation(tf.nn.bias_add(tf.matmul(x, -tf.ones((10, 5))), -tf.ones(5)))


def ones():
    return tf.ones((1, 10))


def first(tensor):
    return float(np.asarray(tensor).flat[0])


def assert_cured(run):
    """`run()` loses its ReLU without the fixes, and keeps it with them."""
    tfmetal_compat.disable()
    assert first(run()) == -11
    tfmetal_compat.enable()
    assert first(run()) == 0


@contextlib.contextmanager
def stock_cpu():
    """Work inside runs on the CPU without any fix."""
    was_enabled = tfmetal_compat.status()["enabled"]
    tfmetal_compat.disable()
    try:
        with tf.device("/CPU:0"):
            yield
    finally:
        if was_enabled:
            tfmetal_compat.enable()


@contextlib.contextmanager
def plain_cpu():
    """As on a machine that is no Mac and has no GPU.

    Where it sees a GPU, Keras 3 picks the fused recurrent op.
    On Apple silicon, Keras 2 swaps the optimizer for a legacy one, and drops options.
    """
    with shim.fixes_off(), tf.device("/CPU:0"), pytest.MonkeyPatch.context() as patch:
        for keras in filter(keras_modules.is_keras3, [keras_modules.current()]):
            backend = keras_modules.source_module(keras, "backend.tensorflow.rnn")
            patch.setattr(backend, "_is_gpu_available", lambda: False)
        for keras in filter(keras_modules.on_apple_silicon, keras_modules.loaded()):
            optimizers = keras_modules.source_module(keras, "optimizers")
            patch.setattr(optimizers, "is_arm_mac", lambda: False)
        yield


def executed_ops(function, *arguments):
    """(op, device type) of each node that a fresh function runs, after Grappler."""
    from tensorflow.python.eager import context

    context.enable_run_metadata()
    try:
        context.export_run_metadata()
        function(*arguments)
        graphs = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    nodes = [node for each in graphs for part in each.partition_graphs for node in part.node]
    return [(node.op, tf.DeviceSpec.from_string(node.device).device_type) for node in nodes]


def all_keras():
    """The names of the installed Keras packages."""
    import importlib.util

    return [name for name in ("keras", "tf_keras") if importlib.util.find_spec(name)]


@contextlib.contextmanager
def warnings_given():
    """What the package warns of inside the block, as in a process that has said nothing yet."""
    warnings = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: warnings.append(record.getMessage())
    notices.forget()
    log.logger.addHandler(handler)
    try:
        yield warnings
    finally:
        log.logger.removeHandler(handler)
