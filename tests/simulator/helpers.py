"""What the tests of the simulator and of the fixes share."""

import collections
import contextlib
import os

from tfmetal_compat import simulator
from tfmetal_compat._core import settings

TRACE = "TFMETAL_COMPAT_SIM_TRACE"


@contextlib.contextmanager
def faults(*names):
    """Only these faults, for a while."""
    before = settings.simulated_faults()
    simulator.set_faults(names)
    try:
        yield
    finally:
        simulator.set_faults(before)


@contextlib.contextmanager
def launches():
    """Counts by op what the device launches inside the block, once that ends."""
    counts = collections.Counter()
    with open(os.environ[TRACE], "a+") as trace:
        yield counts
        counts.update(line.split()[0] for line in trace)


def normal(*shape, seed=0):
    import numpy as np

    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def on(device, function, *arguments, graph=False):
    """The function's results there, as NumPy arrays."""
    import tensorflow as tf

    with tf.device(device):
        run = tf.function(function, autograph=False) if graph else function
        results = run(*map(tf.convert_to_tensor, arguments))
    return tf.nest.map_structure(lambda tensor: tensor.numpy(), results)


def with_gradients(function):
    """`function`, returning its result and the gradients of that result's sum of squares."""

    def both(*arguments):
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(arguments)
            result = function(*arguments)
            loss = tf.reduce_sum(result * result)
        return [result, *map(tf.convert_to_tensor, tape.gradient(loss, arguments))]

    return both


def assert_all_close(actual, expected, tolerance=1e-4):
    import numpy as np

    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
