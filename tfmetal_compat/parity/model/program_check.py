"""Runs programs on both devices, whole and op by op, and explains what was wrong."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.fixes import shim
from tfmetal_compat.graph import devices, recording, replay
from tfmetal_compat.graph.programs import Program
from tfmetal_compat.models import randomness
from tfmetal_compat.models.interpreter import Interpreter
from tfmetal_compat.models.layer_names import LayerNames
from tfmetal_compat.models.variables import Variables, to_host
from tfmetal_compat.parity import reproduction
from tfmetal_compat.parity.model import group_cases, judging, placement, results, summary
from tfmetal_compat.parity.model.findings import Findings
from tfmetal_compat.parity.model.judging import Comparer, Judgement
from tfmetal_compat.parity.model.op_walk import OpWalk
from tfmetal_compat.parity.model.placement import Placement
from tfmetal_compat.parity.model.results import ModelReport
from tfmetal_compat.parity.model.watch import WITH_FIXES, Watch
from tfmetal_compat.parity.results import FAILURES

_NODES_PER_TIME_LIMIT = 500


def require_gpu() -> None:
    if not devices.has_gpu():
        raise UnavailableError(
            "TensorFlow sees no GPU, and the CPU is never compared with itself. "
            "Run `tfmetal-compat doctor`, or use the simulator (--simulate) on Linux."
        )


@contextlib.contextmanager
def switched(with_fixes: bool | None) -> Iterator[bool]:
    """Turns the fixes on or off for a block, or with None leaves them. Yields their state."""
    switch = {True: shim.fixes_on, False: shim.fixes_off, None: contextlib.nullcontext}[with_fixes]
    soft = tf.config.get_soft_device_placement()
    with switch():  # type: ignore[operator]
        if not soft:
            tf.config.set_soft_device_placement(True)
        try:
            yield with_fixes if with_fixes is not None else shim.status()["enabled"]
        finally:
            if not soft:
                tf.config.set_soft_device_placement(False)


@dataclass
class _Whole:
    function: replay.Function
    placement: Placement


class ProgramCheck:
    """It keeps what it has prepared, so a second examination costs far less than the first."""

    def __init__(
        self, layer_names: LayerNames, with_fixes: bool, watch: Watch | None = None
    ) -> None:
        self._layer_names, self._with_fixes, self.watch = layer_names, with_fixes, watch or Watch()
        self.comparer = Comparer(self.watch, self._suffix)
        self._wholes: dict[Program, _Whole] = {}
        self.start()

    @property
    def _suffix(self) -> tuple[str, ...]:
        return (WITH_FIXES,) if self._with_fixes else ()

    def set_with_fixes(self, with_fixes: bool) -> None:
        """A script may turn them on or off while it is being checked."""
        if with_fixes != self._with_fixes:
            self._with_fixes = self.findings.with_fixes = with_fixes
            self.comparer = Comparer(self.watch, self._suffix)

    def start(self) -> None:
        self.findings = Findings(self._with_fixes)
        self._scripts: dict[tuple[str, ...], str] = {}
        self._failures: dict[str, tuple[Judgement, Program, Sequence[tf.Tensor]]] = {}

    def inspect(
        self,
        program: Program,
        inputs: Sequence[tf.Tensor],
        variables: Variables,
        phase: str,
        eager: bool = False,
    ) -> list[tf.Tensor]:
        """Judges each op, and returns the CPU's outputs. A graph must have been `run` first."""
        placed = None if eager else self._placement(program)
        walk = OpWalk(program, phase, placed, self._layer_names, self.comparer, self.findings)
        return walk.run([*inputs, *variables.captures(program)])

    def run(
        self,
        program: Program,
        inputs: Sequence[tf.Tensor],
        variables: Variables,
        phase: str,
        eager: bool = False,
    ) -> list[tf.Tensor] | None:
        """The outputs of the whole program on the GPU, or None if it does not run there."""
        if program not in self._wholes and not eager:
            function = replay.whole_function(program, randomness.pin)
            self._wholes[program] = _Whole(function, Placement())
        if phase in self._failures or self._holds_crash(program):
            return None
        key = (f"(all of {phase})", *self._suffix)
        crash = self.watch.crash(key)
        verdict = crash and Judgement(crash[0], message=crash[1])
        try:
            if not verdict:
                with self.watch.attempt(key, 1 + len(program.main.nodes) / _NODES_PER_TIME_LIMIT):
                    arguments = [*inputs, *variables.captures(program)]
                    if eager:
                        return [*map(to_host, Interpreter(program, devices.GPU).run(arguments))]
                    return self._run_whole(self._wholes[program], arguments)
        except tf.errors.OpError as error:
            verdict = judging.failure(error)
        self._failures[phase] = (verdict, program, inputs)  # type: ignore[assignment]
        return None

    def has_run(self, program: Program) -> bool:
        return program in self._wholes

    def device_ops(self, program: Program) -> tuple[str, ...]:
        nodes = list(self._wholes[program].placement.nodes.values())
        return recording.Execution(nodes).ops_on("GPU")

    def conclude(self, report: ModelReport) -> ModelReport:
        """Fills the report in. Call it with the fixes as they were during the examination."""
        for phase, (verdict, _, _) in self._failures.items():
            if verdict.status not in FAILURES:
                self.findings.add(
                    self._layer_names.whole(), phase, phase == results.CALL, (), verdict
                )
            elif not any(culprit.status == verdict.status for culprit in self.findings.culprits):
                self.findings.blame_whole(self._layer_names.whole(), (), phase, verdict)
        for ops, cases in self.findings.evidence.items():
            if ops not in self._scripts:
                first = next(iter(cases.values()))
                found = group_cases.finding(first.group, first.verdict, self.comparer)
                self._scripts[ops] = reproduction.script(found, self._with_fixes) if found else ""
        if self.findings.only_nan:
            report.unchecked.append(
                f"Every value is NaN in {summary.some(list(self.findings.only_nan))}, on the CPU "
                "too. Look for NaN in the data and in the weights."
            )
        report.results, report.layers = self.findings.results, self.findings.layers()
        placements = [whole.placement for whole in self._wholes.values()]
        report.culprits, report.fallbacks = (
            [*self.findings.culprits],
            placement.fallbacks(placements, self._layer_names),
        )
        for culprit in report.culprits:
            culprit.reproduction = self._scripts.get(culprit.ops, "")
            culprit.cured = False if self._with_fixes else None
        return report

    def try_the_fixes(self, report: ModelReport) -> None:
        """Finds what the import cures. Call it outside the block that turned the fixes off."""
        refused = {p: f for p, f in self._failures.items() if f[0].status == "unsupported"}
        if not (refused or self.findings.evidence):
            return
        with switched(True):
            comparer, cured = Comparer(self.watch, (WITH_FIXES,)), {}
            for ops, cases in {} if self._with_fixes else self.findings.evidence.items():
                if any(case.verdict.status == "timeout" for case in cases.values()):
                    continue  # Not worth another wait.
                for case in cases.values():
                    case.group.as_traced = True
                statuses = [comparer.decide(case.group, case.cpu).status for case in cases.values()]
                cured[ops] = set(statuses) <= {"pass", "cpu"}
            for culprit in report.culprits:
                culprit.cured = cured.get(culprit.ops, culprit.cured)
            again = ProgramCheck(self._layer_names, True, self.watch)
            runs = not self._with_fixes and all(
                again.run(program, inputs, Variables(devices.GPU), phase) is not None
                for phase, (_, program, inputs) in refused.items()
            )
        if refused:
            what = results.listed([results.PHASES[phase] for phase in refused])
            reason = next(iter(refused.values()))[0].message.rstrip(".")
            remedy = " It runs after `import tfmetal_compat`: check that with --with-fixes."
            report.unchecked.append(f"The GPU cannot run {what}: {reason}.{remedy * runs}")

    def _placement(self, program: Program) -> Placement:
        return self._wholes[program].placement if self.has_run(program) else Placement()

    def _run_whole(self, whole: _Whole, arguments: list[tf.Tensor]) -> list[tf.Tensor]:
        first = not whole.placement.known
        with (
            tf.device(devices.GPU),
            recording.record() if first else contextlib.nullcontext() as run,
        ):
            outputs = whole.function(arguments)
        if run is not None:
            whole.placement = Placement(run.nodes)
        return [to_host(output) for output in outputs]

    def _holds_crash(self, program: Program) -> bool:
        """Whether it has an op that is known to crash or hang, which need not be seen again."""
        return any(program.ops.union(self._suffix).issuperset(key) for key in self.watch.crashes)
