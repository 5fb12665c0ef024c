"""A Keras callback that checks the GPU while a model trains."""

from __future__ import annotations

import time
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfmetal_compat.errors import InputError, cause_of, unknown_name
from tfmetal_compat.install import keras_modules
from tfmetal_compat.models.source import Source, require_count
from tfmetal_compat.parity.model import summary
from tfmetal_compat.parity.model.check import ModelCheck
from tfmetal_compat.parity.model.program_check import require_gpu
from tfmetal_compat.parity.model.results import ModelReport

if TYPE_CHECKING:
    from tfmetal_compat.models.source import Arrays

_SHARE_OF_TIME = 0.01
_Callback: Any = keras_modules.current().callbacks.Callback


class ParityCallback(_Callback):
    """Compares each layer with the CPU on one batch, as training starts and now and then after.

        model.fit(x, y, callbacks=[ParityCallback(x, y, action="stop")])

    It sees the GPU as the training does, with the fixes if they are on, and changes no weight.

    Args:
        x, y: Data to take the batch from. By default it is made from the model's signature.
        every: The steps between checks. By default checks take 1% of the time.
        action: "warn", or "stop", which also ends the training.
        batch_size: Of the checked batch. By default 2 to 32, fewer for larger inputs.

    Attributes:
        reports: The report of each check, by the number of steps before it.
    """

    def __init__(
        self,
        x: Arrays | None = None,
        y: Arrays | None = None,
        *,
        every: int | None = None,
        action: str = "warn",
        batch_size: int | None = None,
    ) -> None:
        super().__init__()
        if every is not None:
            require_count("every", every)
        if action not in ("warn", "stop"):
            raise unknown_name("action", str(action), ["warn", "stop"])
        self.every, self.action = every, action
        self.reports: dict[int, ModelReport] = {}
        self._source = Source(None, x, y, batch_size=batch_size)
        self._supports_tf_logs = True  # Or Keras 2 would wait for the GPU after each step.
        self._step = self._batch = 0

    @property
    def report(self) -> ModelReport | None:
        """The latest one."""
        return next(reversed(self.reports.values()), None)

    def on_train_begin(self, logs: object = None) -> None:
        self._check: ModelCheck | None = None  # Layers may have been frozen since the last fit.
        self._able, self._warned = True, set[Any]()
        self._due_step, self._due_time = 0, 0.0
        if self.model.built:
            self._check_now()

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self._batch = 0

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self._step += batch + 1 - self._batch  # One call may stand for several steps.
        self._batch = batch + 1
        due = self._step >= self._due_step if self.every else time.monotonic() >= self._due_time
        if due and self._able and not self.model.stop_training:
            self._check_now()

    def _check_now(self) -> None:
        start = time.monotonic()
        try:
            if self._check is None:
                require_gpu()
                self._check = ModelCheck(replace(self._source, model=self.model), None)
            report = self._check.glance(len(self.reports))
        except Exception as error:  # Hours of training must not be lost to a check.
            if isinstance(error, InputError) and self._source.x is not None and not self._step:
                raise
            self._able = False
            self._warn(f"ParityCallback checks nothing from now on: {cause_of(error)}")
            return
        report.seconds = time.monotonic() - start
        self.reports[self._step] = report
        self._due_step = self._step + (self.every or 0)
        self._due_time = start + report.seconds / _SHARE_OF_TIME
        found = {(culprit.layer, culprit.ops) for culprit in report.culprits}
        stops = bool(found) and self.action == "stop"
        if stops:
            self.model.stop_training = True
        if found - self._warned or not (found or report.ok or self._warned):
            self._warned |= found or {None}
            self._warn(
                f"Step {self._step}: {summary.explain(report)}" + "\nTraining stops." * stops
            )

    def _warn(self, message: str) -> None:
        warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _repr_html_(self) -> str | None:
        return self.report._repr_html_() if self.report else None
