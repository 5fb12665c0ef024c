"""enable() undoes the fixes before it applies them again. Needs the shim."""

import collections
import threading
import time

import tensorflow as tf

import tfmetal_compat

dense = tf.function(lambda x, w, b: tf.nn.relu(tf.nn.bias_add(x @ w, b)))
arguments = tf.ones((2, 2)), -tf.ones((2, 2)), tf.ones(2)
dense(*arguments)
stop, seen = threading.Event(), collections.Counter()


def serve():
    while not stop.is_set():
        try:
            seen["wrong" if dense(*arguments).numpy().any() else "right"] += 1
        except Exception as error:
            seen[f"{type(error).__name__}: {str(error)[:70]}"] += 1


thread = threading.Thread(target=serve)
thread.start()
for _ in range(60):
    tfmetal_compat.enable()
    time.sleep(0.005)
stop.set()
thread.join()
assert set(seen) == {"right"}, seen
