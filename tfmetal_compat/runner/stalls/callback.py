"""The Keras callback that tells a monitor of each step."""

from __future__ import annotations

import functools
import math
import numbers
import sys
from types import ModuleType

from tfmetal_compat.errors import InputError
from tfmetal_compat.runner.stalls import stacks
from tfmetal_compat.runner.stalls.monitor import FACTOR, MIN_SECONDS, Monitor


class Watchdog:
    """Reports a step that takes far longer than usual: the stacks, the last step, the memory.

        model.fit(x, y, callbacks=[tfmetal_compat.StallWatchdog(end_process=True)])

    Args:
        min_seconds: No shorter wait counts as a stall.
        factor: A step must also take this many times the median of recent steps.
        end_process: Whether to exit, with code 75, after the report.
    """

    def __init__(
        self, *, min_seconds: float = MIN_SECONDS, factor: float = FACTOR, end_process: bool = False
    ) -> None:
        super().__init__()
        for name, value in (("min_seconds", min_seconds), ("factor", factor)):
            if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
                raise InputError(f"{name} must be a positive number. Received: {value!r}")
        self.min_seconds, self.factor, self.end_process = min_seconds, factor, end_process
        self._supports_tf_logs = True  # Or Keras 2 would wait for the device after each step.
        self._monitor: Monitor | None = None
        self._depth = 0
        self._epoch = ""

    def _begin(self, logs: object = None) -> None:
        """Validation begins inside `fit`, whose monitor goes on."""
        frames = stacks.callers(sys._getframe(1))
        caller = next(frame for frame in frames if not frame.f_code.co_name.startswith("on_"))
        if self._monitor is not None and self._monitor.is_anchored_above(caller):
            self._depth += 1
            return
        if self._monitor is not None:
            self._monitor.stop()
        self._depth, self._epoch = 1, ""
        self._monitor = Monitor(
            caller, min_seconds=self.min_seconds, factor=self.factor, end_process=self.end_process
        )
        self._monitor.start()

    def _end(self, logs: object = None) -> None:
        self._depth -= 1
        if self._monitor is not None and self._depth == 0:
            self._monitor.stop()
            self._monitor = None

    def _begin_step(self, phase: str, batch: int) -> None:
        if self._monitor is not None:
            self._monitor.begin_step(phase, f"{phase} step {batch + 1}{self._epoch}")

    def _end_step(self, batch: int, logs: object = None) -> None:
        if self._monitor is not None:
            self._monitor.end_step()

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self._epoch = f" of epoch {epoch + 1}"

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        self._begin_step("training", batch)

    def on_test_batch_begin(self, batch: int, logs: object = None) -> None:
        self._begin_step("evaluation", batch)

    def on_predict_batch_begin(self, batch: int, logs: object = None) -> None:
        self._begin_step("prediction", batch)

    on_train_begin = on_test_begin = on_predict_begin = _begin
    on_train_end = on_test_end = on_predict_end = _end
    on_train_batch_end = on_test_batch_end = on_predict_batch_end = _end_step


@functools.cache
def class_for(keras: ModuleType) -> type:
    namespace = {"__doc__": Watchdog.__doc__, "__module__": "tfmetal_compat"}
    return type("StallWatchdog", (Watchdog, keras.callbacks.Callback), namespace)
