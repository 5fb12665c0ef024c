"""Gathers the verdicts on single ops into a result for each layer, and into culprits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tfmetal_compat.models.interpreter import CALLS
from tfmetal_compat.models.layer_names import LayerName
from tfmetal_compat.parity.model import results
from tfmetal_compat.parity.model.groups import Group
from tfmetal_compat.parity.model.judging import Judgement
from tfmetal_compat.parity.model.results import LayerCulprit, LayerError
from tfmetal_compat.parity.results import FAILURES, Result

if TYPE_CHECKING:
    import tensorflow as tf

# A layer's status is the first of these that any of its ops has.
_PRECEDENCE = (*FAILURES, "unsupported", "pass", "cpu")


@dataclass
class Evidence:
    """The first failure of some ops in one mode, kept for trying the cure and reproducing it."""

    group: Group
    cpu: Sequence[tf.Tensor]
    verdict: Judgement


class Findings:
    def __init__(self, with_fixes: bool) -> None:
        self.with_fixes = with_fixes
        self.blamed = 0
        self.step: int | None = None  # Of a script.
        self.only_nan: dict[str, None] = {}  # The paths of the layers that gave nothing to compare.
        self.evidence: dict[tuple[str, ...], dict[bool, Evidence]] = {}
        self._results: dict[tuple[str, str, bool], Result] = {}
        self._culprits: dict[tuple[str, tuple[str, ...]], LayerCulprit] = {}

    @property
    def results(self) -> list[Result]:
        return list(self._results.values())

    @property
    def culprits(self) -> list[LayerCulprit]:
        return list(self._culprits.values())

    def add(
        self, label: LayerName, phase: str, eager: bool, ops: tuple[str, ...], verdict: Judgement
    ) -> Result:
        mode = "eager" if eager else "graph"
        name = f"{label.path}: {phase}" + " (eager)" * (
            eager and phase not in (results.CALL, results.EAGER)
        )
        blank = Result(name, (), "cpu", mode, layer=label.layer or None)
        result = self._results.setdefault((label.path, phase, eager), blank)
        result.ops = _joined(result.ops, ops)
        result.device_ops = _joined(result.device_ops, verdict.kernels)
        result.cpu_ops = _joined(result.cpu_ops, ops if verdict.status == "cpu" else ())
        if _PRECEDENCE.index(verdict.status) < _PRECEDENCE.index(result.status):
            result.status, result.message = verdict.status, verdict.message
        found = verdict.comparison
        if verdict.status in ("pass", "mismatch") and found.excess >= (result.excess or 0):
            result.excess, result.worst = found.excess, None if found.ok else found.worst
        return result

    def blame(self, group: Group, cpu: Sequence[tf.Tensor], phase: str, verdict: Judgement) -> None:
        ops = group.ops
        if ops[-1] in CALLS:  # None of the call's own ops is wrong, so it is what replaced them.
            ops = tuple(op for op in verdict.kernels if "RNN" in op)[-1:] or verdict.kernels or ops
        culprit = self.blame_whole(group.label, ops, phase, verdict, group.eager)
        culprit.layers = _joined(
            [each.layer for each in group.labels if each.layer], culprit.layers
        )
        if len(group.ops) > 1:
            culprit.kernel = next((op for op in verdict.kernels if op not in ops), None)
        self.evidence.setdefault(ops, {}).setdefault(group.eager, Evidence(group, cpu, verdict))

    def blame_whole(
        self,
        label: LayerName,
        ops: tuple[str, ...],
        phase: str,
        verdict: Judgement,
        eager: bool = False,
    ) -> LayerCulprit:
        self.blamed += 1
        result = self.add(label, phase, eager, ops, verdict)
        blank = LayerCulprit(
            ops,
            verdict.status,
            message=verdict.message,
            worst=verdict.comparison.worst,
            layer=label.layer or None,
            path=label.path,
            layers=(label.layer,) if label.layer else (),
            step=self.step,
            source=label.source,
        )
        culprit = self._culprits.setdefault((label.path, ops), blank)
        culprit.cases = list(_joined(culprit.cases, [result.case]))
        culprit.phases = _joined(culprit.phases, [phase])
        culprit.condition = "in " + results.listed(
            [results.PHASES[name] for name in culprit.phases]
        )
        return culprit

    def layers(self) -> list[LayerError]:
        found: dict[str, LayerError] = {}
        for (path, phase, _), result in self._results.items():
            layer = found.setdefault(path, LayerError(result.layer or path, path))
            excess = float("inf") if result.failed and (result.excess or 0) <= 1 else result.excess
            side = "backward" if phase in (results.BACKWARD, results.UPDATE) else "forward"
            if excess is not None:
                found[path] = replace(layer, **{side: max(excess, getattr(layer, side) or 0)})  # type: ignore[arg-type]
        # Training has every layer in its place; inference leaves out such as Dropout.
        trained = [path for path, phase, _ in self._results if phase == results.FORWARD]
        return [found[path] for path in _joined(trained, list(found))]


def _joined(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))
