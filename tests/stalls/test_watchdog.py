"""The stall callback in real Keras training. Waits are real, and far beyond the limits."""

import contextlib
import logging
import re
import threading
import time

import numpy as np
import pytest

import tfmetal_compat
from tfmetal_compat._core import log

LIMIT = 0.15
LONG = 1.0


@contextlib.contextmanager
def reports():
    found = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: found.append(record.getMessage())
    log.logger.addHandler(handler)
    try:
        yield found
    finally:
        log.logger.removeHandler(handler)


def fit(*callbacks, **options):
    from tfmetal_compat.install import keras_modules

    keras = keras_modules.current()
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    watchdog = tfmetal_compat.StallWatchdog(min_seconds=LIMIT)
    assert isinstance(watchdog, keras.callbacks.Callback)
    callbacks = [watchdog, *callbacks]
    x, y = np.ones((60, 4), "float32"), np.ones(60, "float32")
    model.fit(x, y, 8, **{"epochs": 2, "verbose": 0, "callbacks": callbacks, **options})


def callback(**hooks):
    from tfmetal_compat.install import keras_modules

    return type("Hooks", (keras_modules.current().callbacks.Callback,), hooks)()


@pytest.mark.matrix
@pytest.mark.device
def test_a_stalled_step_is_reported_once_with_stacks_last_step_and_memory():
    steps = iter(range(100))

    def sleepy(self, batch, logs=None):
        deadline = time.monotonic() + 60
        if next(steps) == 12:
            while not found and time.monotonic() < deadline:
                time.sleep(0.05)
            time.sleep(2 * LIMIT)

    with reports() as found:
        fit(callback(on_train_batch_begin=sleepy))
    [report] = found
    assert "training step 5 of epoch 2 has taken" in report
    assert "Last finished step: training step 4 of epoch 2" in report
    assert re.search(r"Memory: [\d,]+ MB at the start, [\d,]+ MB now", report)
    assert "in sleepy" in report and report.endswith("Still waiting.")


@pytest.mark.device
def test_slow_validation_and_slow_work_between_epochs_are_no_stall():
    import tensorflow as tf

    def batches():
        time.sleep(LONG)
        yield np.ones((2, 4), "float32"), np.ones(2, "float32")

    signature = (tf.TensorSpec([2, 4]), tf.TensorSpec([2]))
    validation = tf.data.Dataset.from_generator(batches, output_signature=signature)
    with reports() as found:
        checkpoint = callback(on_epoch_end=lambda *_: time.sleep(LONG))
        fit(checkpoint, validation_data=validation, epochs=1)
    assert not found


@pytest.mark.device
def test_tracing_in_a_late_step_is_no_stall():
    import tensorflow as tf

    def trace(self, batch, logs=None):
        if batch == 6:
            tf.function(lambda: time.sleep(4 * LONG), autograph=False)()

    with reports() as found:
        fit(callback(on_train_batch_begin=trace), epochs=1)
    assert not found


@pytest.mark.device
def test_watching_ends_when_fit_raises():
    def fail(self, batch, logs=None):
        if batch == 6:
            raise KeyError("mine")

    with reports() as found:
        with pytest.raises(KeyError):
            fit(callback(on_train_batch_begin=fail))
        time.sleep(LONG)
    assert not found
    assert not [thread for thread in threading.enumerate() if "watchdog" in thread.name]


@pytest.mark.device
def test_bad_limits_are_refused(fixes_off):
    for options in ({"min_seconds": 0}, {"min_seconds": "3"}, {"factor": float("nan")}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be a positive"):
            tfmetal_compat.StallWatchdog(**options)
