"""An error inside a py_function reads like 'cannot start', so the function runs again."""

import contextlib

import tensorflow as tf

calls = []


def body(x):
    calls.append(1)
    return tf.linalg.cholesky(tf.cast(x, tf.float16))  # No kernel on any device.


with contextlib.suppress(tf.errors.OpError):
    tf.function(lambda x: tf.py_function(body, [tf.nn.relu(x)], tf.float16))(tf.eye(2))
assert len(calls) == 1, calls
