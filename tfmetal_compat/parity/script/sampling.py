"""Chooses which of a script's calls are judged, and keeps the report of those."""

from __future__ import annotations

import contextlib
import re
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfmetal_compat._core import log
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.errors import one_line
from tfmetal_compat.fixes import shim
from tfmetal_compat.graph import devices, feeds, functions, recording, replay
from tfmetal_compat.graph.executions import EagerCall, Follower, Function, Result, RunFunction
from tfmetal_compat.graph.op_sources import OpSources, Source
from tfmetal_compat.graph.programs import Program
from tfmetal_compat.models import randomness
from tfmetal_compat.models.interpreter import Data
from tfmetal_compat.models.layer_names import LayerNames
from tfmetal_compat.models.variables import Variables
from tfmetal_compat.parity.model import placement
from tfmetal_compat.parity.model.placement import Placement
from tfmetal_compat.parity.model.program_check import ProgramCheck, switched
from tfmetal_compat.parity.model.results import ScriptReport
from tfmetal_compat.parity.model.watch import Event, Running, Watch
from tfmetal_compat.parity.script.call_walk import CallWalk, CannotReplay, can_run_again, label_of
from tfmetal_compat.parity.script.outbox import Outbox, Suspect

_MOST_PLACES = 20_000
_SAVE_SECONDS = 5.0
_COPIES = frozenset({"AssignVariableOp"})  # A function of these alone computes nothing.
_FUNCTION_NAME = re.compile(r"^__(inference|forward)_+|_\d+$")


@dataclass
class _Place:
    """Where an eager op is made."""

    source: Source
    calls: int = 0


def is_sampled(call: int) -> bool:
    return call & (call - 1) == 0


class Sampler(Follower):
    """`stop` ends the script, once it has run `most_steps`."""

    def __init__(self, outbox: Outbox, most_steps: int | None, stop: Callable[[], None]) -> None:
        super().__init__()
        self._outbox, self._most_steps, self._stop = outbox, most_steps, stop
        self._sources, self._source_patches = OpSources(), Patches()
        self._checker = ProgramCheck(LayerNames(), False, Watch(tell=self._tell))
        self._places: dict[Hashable, _Place] = {}
        self._placements: weakref.WeakKeyDictionary[Function, Placement]
        self._placements = weakref.WeakKeyDictionary()
        self._unchecked: dict[str, None] = {}
        self._judging = threading.RLock()
        self._suspect = Suspect()
        self._last_checked_step, self._saved_at, self._saved_culprits = 0, 0.0, 0
        self._stopped_early = False

    def start(self) -> None:
        self._sources.start(self._source_patches)
        super().start()

    def finish(self) -> None:
        """Saves the report. It turns the fixes on to try them, so the script must have ended."""
        self.stop()
        self._source_patches.undo()
        report = self._save()
        log.logger.disabled = True  # The script has not asked for the fixes.
        with contextlib.suppress(Exception), functions.unobserved():
            self._checker.try_the_fixes(report)
            self._outbox.put_report(report)

    def on_step(self) -> None:
        if self.steps == self._most_steps:
            self._stopped_early = True
            self._stop()

    def on_op(self, op: str, arguments: Sequence[object], run: Callable[[], Result]) -> Result:
        if op in recording.PLUMBING:
            return run()
        place = self._place(op)
        if is_sampled(place.calls + 1):
            with self._running((op,), place.source, place.calls + 1), self.listening() as heard:
                result = run()
            for call in heard[-1:]:
                self._judge_op(call, place)
        else:
            result = run()
        place.calls += 1  # Not before: TensorFlow may turn a call away, and make it again.
        if not place.source.backward:
            self._sources.remember(op, (result, *arguments[:2]), place.source)
        return result

    def on_function(
        self, function: Function, inputs: Sequence[tf.Tensor], run: RunFunction[Result]
    ) -> Result:
        known = self._placements.get(function)
        if not is_sampled(function.calls) or (known and not _computes_on_gpu(known)):
            return run(inputs)
        source, name = self._sources.here(), _FUNCTION_NAME.sub("", function.name)
        with contextlib.ExitStack() as stack:
            given, copies, kept = list(inputs), None, feeds.Feeds(function.program)
            try:
                with functions.unobserved(), tf.device(devices.CPU):
                    copies = Variables(devices.CPU).copies(inputs)
                    given = stack.enter_context(kept.keeping(inputs))
            except Exception as error:
                copies, problem = None, one_line(error)
            failure = None
            with (
                self._running((), source, function.calls),
                contextlib.nullcontext() if known else recording.record() as ran,
            ):
                try:
                    result = run(given)
                except tf.errors.OpError as error:
                    failure = error
        placed = self._placements[function] = known or Placement((ran and ran.nodes) or None)
        if _computes_on_gpu(placed) and not isinstance(failure, tf.errors.OutOfRangeError):
            with self._judging_call(f"The function {name}", source, function.calls):
                if copies is None:
                    raise RuntimeError(problem)
                self._judge_function(function.program, copies, kept, placed, source)
            self._save()
        if failure is not None:
            raise failure
        return result

    def _place(self, op: str) -> _Place:
        key = op, self._sources.call_path()
        if key not in self._places and len(self._places) >= _MOST_PLACES:
            key = op, None  # Such a script makes new layers at each step.
        if key not in self._places:
            self._places[key] = _Place(self._sources.here())
        return self._places[key]

    def _judge_function(
        self,
        program: Program,
        copies: list[Data],
        kept: feeds.Feeds,
        placed: Placement,
        caller: Source,
    ) -> None:
        def source_of(function: str, node: str) -> Source | None:
            return self._sources.of_node(function, node) if function else caller

        inputs = [kept.batches.get(index, value) for index, value in enumerate(copies)]
        with contextlib.suppress(feeds.UsedUp):  # Where the real call ended, or failed.
            CallWalk(program, self._checker, source_of, placed, kept).run(inputs)

    def _judge_op(self, call: EagerCall, place: _Place) -> None:
        node, tensors = call.node, [*call.inputs, *call.outputs]
        variables = [tensor for tensor in call.inputs if tensor.dtype == tf.resource]
        on_gpu = any("GPU:" in tensor.device for tensor in [*call.outputs, *variables])
        has_floats = any(tensor.dtype.is_floating for tensor in tensors)
        if not (on_gpu and has_floats) or node.type in _COPIES or randomness.is_random(node.type):
            return
        with self._judging_call(f"The op {node.type}", place.source, place.calls + 1):
            inputs = Variables(devices.CPU).copies(call.inputs)
            if can_run_again(node, inputs):
                results = {index: slot.dtype for index, slot in enumerate(node.output_slots())}
                members = [(node, range(len(inputs)))]
                program = Program(replay.group_definition(members, inputs, results, False))
                CallWalk(program, self._checker, lambda *names: place.source).run(inputs)
        is_news = len(self._checker.findings.culprits) > self._saved_culprits
        if is_news or time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self._save()

    @contextlib.contextmanager
    def _judging_call(self, what: str, source: Source, call: int) -> Iterator[None]:
        """No trouble of the check's own may reach the script."""
        where = f"{what}, at {source.line}," if source.line else what
        with self._judging, functions.unobserved(), switched(None) as fixed:
            self._checker.set_with_fixes(fixed)
            self._checker.findings.step = call
            self._suspect = Suspect((), label_of(source), call)
            try:
                yield
                self._last_checked_step = max(self._last_checked_step, self.steps)
            except CannotReplay as op:
                hint = " Loop over the dataset outside it." if _is_about_data(str(op)) else ""
                self._unchecked[f"{where} holds {op}, which must not run twice.{hint}"] = None
            except Exception as error:
                self._unchecked[f"{where} could not be replayed. {one_line(error)}"] = None

    @contextlib.contextmanager
    def _running(self, ops: tuple[str, ...], source: Source, call: int) -> Iterator[None]:
        self._outbox.put_suspect(Suspect(ops, label_of(source), call))
        try:
            yield
        finally:
            self._outbox.put_suspect(None)

    def _tell(self, event: Event) -> None:
        if isinstance(event, Running):
            self._outbox.put_suspect(self._suspect._replace(ops=event.key) if event.key else None)

    def _save(self) -> ScriptReport:
        report = ScriptReport(
            with_fixes=shim.status()["enabled"],
            steps=self.steps,
            last_checked_step=self._last_checked_step,
            ending=f"It was stopped after step {self.steps:,}." if self._stopped_early else "",
            unchecked=list(self._unchecked),
        )
        with self._judging, functions.unobserved():
            self._checker.conclude(report)
        report.fallbacks = placement.fallbacks(list(self._placements.values()), LayerNames())
        self._outbox.put_report(report)
        self._saved_at, self._saved_culprits = time.monotonic(), len(report.culprits)
        return report


def _computes_on_gpu(placed: Placement) -> bool:
    ran = recording.Execution(list(placed.nodes.values())).ops_on("GPU")
    return not placed.known or not _COPIES.issuperset(ran)


def _is_about_data(op: str) -> bool:
    return "Dataset" in op or "Iterator" in op
