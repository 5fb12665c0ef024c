"""The check of one model: prediction, a direct call, and a few training steps."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat._core import comparison
from tfmetal_compat.errors import CompatError, InputError, one_line
from tfmetal_compat.graph.devices import CPU, GPU
from tfmetal_compat.graph.programs import Program
from tfmetal_compat.install.keras_modules import Model
from tfmetal_compat.models import loading, losses
from tfmetal_compat.models.layer_names import OPTIMIZER, LayerName
from tfmetal_compat.models.source import (
    DEFAULT_MAX_UNPACKED,
    DEFAULT_STEPS,
    Arrays,
    CustomObjects,
    Path,
    Shapes,
    Source,
    require_count,
)
from tfmetal_compat.models.tracing import Traces
from tfmetal_compat.models.variables import Variables, run_on_cpu
from tfmetal_compat.parity.model import drift, judging, notes
from tfmetal_compat.parity.model.program_check import ProgramCheck, require_gpu, switched
from tfmetal_compat.parity.model.results import (
    CALL,
    FORWARD,
    PREDICT,
    UPDATE,
    ClassChanges,
    Drift,
    ModelReport,
)
from tfmetal_compat.parity.model.watch import Watch

_UPDATE_SLACK = 16.0  # An update is a dozen ops or more.


def check_model(
    model: Model | Path,
    x: Arrays | None = None,
    y: Arrays | None = None,
    *,
    input_shape: Shapes | None = None,
    batch_size: int | None = None,
    steps: int = DEFAULT_STEPS,
    with_fixes: bool = False,
    custom_objects: CustomObjects | None = None,
    allow_code: bool = False,
    max_unpacked: float = DEFAULT_MAX_UNPACKED,
    seed: int = 0,
) -> ModelReport:
    """Names the layers of a model that this GPU computes wrongly. The model is left as it was.

        report = check_model(model, x_test, y_test)
        for culprit in report.culprits:
            print(culprit.layer, culprit.ops, culprit.cured)

    Args:
        model: A Keras model, a loaded SavedModel, or the path of a .keras file, an .h5 file or a
            SavedModel.
        x, y: Arrays, lists or dicts of them, or paths of .npy or .npz files. A few batches are
            sampled. By default they are made from the model's signature and its loss.
        input_shape: For unknown dimensions: a shape without the batch axis, or a list or a dict.
        batch_size: By default 2 to 32, fewer for larger inputs.
        steps: How many training steps to compare. With 0, only inference is checked.
        with_fixes: Check what the import gives, and not the raw device.
        custom_objects: A dict as Keras takes it, or Python files and modules that define them.
        allow_code: Let the file run its Lambda layers or pickles. Only for files that you trust.
        max_unpacked: How many GiB unpacking a file may add to its size.

    Raises:
        ValueError: The model, the data or an option is wrong.
        RuntimeError: TensorFlow sees no GPU.
    """
    options = (input_shape, batch_size, custom_objects, allow_code, max_unpacked, seed)
    return run(Source(model, x, y, *options), steps, with_fixes, Watch())


def run(source: Source, steps: int, with_fixes: bool, watch: Watch) -> ModelReport:
    require_count("steps", steps, least=0)
    source.check_files()
    start = time.monotonic()
    report = ModelCheck(source, bool(with_fixes), watch).examine(steps)
    report.seconds = time.monotonic() - start
    return report


class ModelCheck:
    """Traces once; each examination then takes the model's weights as they are at that time."""

    def __init__(self, source: Source, with_fixes: bool | None, watch: Watch | None = None) -> None:
        self._with_fixes, self._seed = with_fixes, source.seed
        with switched(with_fixes) as self._fixed:
            with tf.device(CPU):
                subject = loading.load(source)
            self._traces = Traces(subject, source)
            self._traces.target_rows  # noqa: B018 (bad labels are refused before the work)
        require_gpu()
        self._checker = ProgramCheck(subject.layer_names, self._fixed, watch)

    def examine(self, steps: int) -> ModelReport:
        with switched(self._with_fixes):
            report = self._start()
            self._progress(0, steps, "a direct call and predict")
            try:
                self._inference(report)
            except InputError as error:
                raise InputError(f"{error}{self._traces.data.shape_hint}") from None
            try:
                self._training(report, steps)
            except InputError as error:
                if self._traces.data.labels is not None:
                    raise
                report.unchecked.append(f"Training on made targets failed, so give labels. {error}")
            self._progress(steps + 1, steps, "the culprits")
            self._checker.conclude(report)
        return self._explain(report)

    def glance(self, batch: int) -> ModelReport:
        """Judges the layers on one batch, in prediction and in training, and measures no drift."""
        traces, checker = self._traces, self._checker
        with switched(self._with_fixes):
            report, inputs = self._start(), traces.inputs(batch)
            passes = [(traces.predict, inputs, PREDICT)]
            if self._trains(report):
                passes.append((traces.gradients, inputs + traces.targets(batch), FORWARD))
            for program, arguments, phase in passes:
                if not checker.has_run(program):
                    checker.run(program, arguments, Variables(GPU), phase)
                checker.inspect(program, arguments, Variables(CPU), phase)
            checker.conclude(report)
        return self._explain(report)

    def _start(self) -> ModelReport:
        self._checker.start()
        subject, data = self._traces.subject, self._traces.data
        return ModelReport(
            subject=subject.name,
            with_fixes=self._fixed,
            seed=self._seed,
            data=data.describe(),
            notes=list(subject.notes),
        )

    def _explain(self, report: ModelReport) -> ModelReport:
        self._checker.try_the_fixes(report)
        report.notes += notes.on(report)
        report.weights = notes.on_the_weights(report)
        return report

    def _progress(self, done: int, steps: int, label: str) -> None:
        self._checker.watch.progress(done, steps + 2, label)

    def _inference(self, report: ModelReport) -> None:
        traces, checker = self._traces, self._checker
        program, inputs = traces.predict, traces.inputs(0)
        cpu = checker.inspect(program, inputs, Variables(CPU), CALL, eager=True)
        direct = checker.run(program, inputs, Variables(GPU), CALL, eager=True)
        gpu_state, cpu_state = Variables(GPU), Variables(CPU)
        gpu = checker.run(program, inputs, gpu_state, PREDICT)
        checker.inspect(program, inputs, cpu_state, PREDICT)
        pairs = [] if gpu is None else [(gpu, cpu)]
        for batch in range(1, traces.data.batches if pairs else 0):
            inputs = traces.inputs(batch)
            if (gpu := checker.run(program, inputs, gpu_state, PREDICT)) is not None:
                pairs.append((gpu, run_on_cpu(program, inputs, cpu_state)))
        if direct is not None:
            report.drift.append(Drift("direct call", drift.relative(direct, cpu)))
        if pairs:
            sides = ([tensor for outputs in side for tensor in outputs] for side in zip(*pairs))
            report.drift.append(Drift("predict", drift.relative(*sides)))
            self._predictions(report, pairs)

    def _predictions(self, report: ModelReport, pairs: list[Any]) -> None:
        traces = self._traces
        compiled = any(output.loss for output in traces.outputs)
        for index, output in enumerate(traces.outputs):
            if not pairs[0][1][index].shape.rank:
                continue
            with tf.device(CPU):
                gpu, cpu = (tf.concat([one[index] for one in side], 0) for side in zip(*pairs))
            if (changes := drift.class_changes(gpu, cpu, output.loss_name, compiled)) is not None:
                report.class_changes.append(ClassChanges(output.name, *changes))
        if traces.data.labels is not None:
            with tf.device(CPU):
                found = [
                    [
                        float(losses.total(traces.outputs, traces.targets(batch), side))
                        for side in pair
                    ]
                    for batch, pair in enumerate(pairs)
                ]
            report.loss = dict(zip(("gpu", "cpu"), map(float, np.mean(found, axis=0))))

    def _trains(self, report: ModelReport) -> bool:
        try:
            return self._traces.gradients is not None
        except CompatError:
            raise
        except Exception as error:
            report.unchecked.append(f"Training cannot be traced. {one_line(error)}")
            return False

    def _training(self, report: ModelReport, steps: int) -> None:
        if not steps or not self._trains(report):
            return
        traces, checker = self._traces, self._checker
        program, update = traces.gradients, traces.update
        cpu_state, gpu_state, in_step = Variables(CPU), Variables(GPU), True
        for step in range(1, steps + 1):
            self._progress(step, steps, f"training step {step}")
            inputs = traces.inputs(step - 1) + traces.targets(step - 1)
            gpu = checker.run(program, inputs, gpu_state, FORWARD) if in_step else None
            if step == 1:
                cpu = checker.inspect(program, inputs, cpu_state, FORWARD)
            else:
                cpu = run_on_cpu(program, inputs, cpu_state)
            found = {}
            if in_step := gpu is not None:
                found["loss"] = drift.relative(gpu[:1], cpu[:1])  # type: ignore[index]
            if update is not None:
                if gpu is not None:
                    found["gradients"] = drift.relative(gpu[1:], cpu[1:])
                    in_step = checker.run(update, gpu[1:], gpu_state, UPDATE) is not None
                if step == steps:  # By now the optimizer's moments are not zero.
                    self._judge_update(update, cpu[1:], cpu_state)
                else:
                    run_on_cpu(update, cpu[1:], cpu_state)
            for name, handles in traces.state().items() if in_step else ():
                found[name] = drift.relative(gpu_state.read(handles), cpu_state.read(handles))
            report.drift += [Drift(name, value, step) for name, value in found.items()]

    def _judge_update(self, update: Program, gradients: list[tf.Tensor], state: Variables) -> None:
        """Op by op, and then whole: a plugin may turn all of an update's ops into one kernel."""
        checker, gpu_state = self._checker, Variables(GPU, source=state)
        before, blamed = state.read(update.captures), checker.findings.blamed
        ran = checker.run(update, gradients, gpu_state, UPDATE) is not None
        checker.inspect(update, gradients, state, UPDATE)
        if not ran or checker.findings.blamed > blamed:
            return
        for tensors in zip(before, gpu_state.read(update.captures), state.read(update.captures)):
            old, gpu, cpu = (tensor.numpy() for tensor in tensors)
            if judging.distance_from_cpu(gpu, cpu) <= 1:
                continue
            terms = np.abs(old) + comparison.typical_size(cpu)
            found = comparison.compare(gpu, cpu, magnitude=terms, slack=_UPDATE_SLACK)
            if not found.ok:
                ran_ops = checker.device_ops(update)
                ops = tuple(op for op in ran_ops if op not in update.ops) or ran_ops
                verdict = judging.Judgement("mismatch", found, found.message, ops)
                checker.findings.blame_whole(LayerName(OPTIMIZER, OPTIMIZER), ops, UPDATE, verdict)
                return
