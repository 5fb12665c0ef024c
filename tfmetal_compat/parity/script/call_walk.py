"""Judges the ops of one call that a script made, without repeating its side effects."""

from __future__ import annotations

import re
from collections.abc import Callable

import tensorflow as tf

from tfmetal_compat.graph import feeds, replay
from tfmetal_compat.graph.op_sources import Source
from tfmetal_compat.graph.programs import Node, Program
from tfmetal_compat.models import randomness
from tfmetal_compat.models.interpreter import CALLS, Data, Position, Value
from tfmetal_compat.models.layer_names import OPTIMIZER, LayerName, LayerNames
from tfmetal_compat.parity.model.groups import Step
from tfmetal_compat.parity.model.op_walk import OpWalk
from tfmetal_compat.parity.model.placement import Placement
from tfmetal_compat.parity.model.program_check import ProgramCheck
from tfmetal_compat.parity.model.results import EAGER, GRAPH

_ON_VARIABLES = re.compile(
    "_?ReadVariables?Op|Assign.*VariableOp|VariableShape|VarIsInitializedOp|Rng|DisableCopyOnRead"
    "|Resource(Apply|SparseApply|Gather|Scatter|StridedSlice)|Stateful(Uniform|Standard|Truncated)"
)
# These count as stateful, but running them again changes nothing.
_HARMLESS = re.compile("CudnnRNN|LookupTable(Find|Size|Export)|Timestamp|CheckNumerics")


class CannotReplay(Exception):
    """Its text is the op that must not run twice."""


class CallWalk(OpWalk):
    """`source_of` takes the names of a function and of one of its nodes."""

    def __init__(
        self,
        program: Program,
        checker: ProgramCheck,
        source_of: Callable[[str, str], Source | None],
        placement: Placement | None = None,
        kept: feeds.Feeds | None = None,
    ) -> None:
        phase = EAGER if placement is None else GRAPH
        super().__init__(
            program, phase, placement, LayerNames(), checker.comparer, checker.findings
        )
        self._source_of, self._kept = source_of, kept

    def compute(self, node: Node, inputs: list[Data]) -> list[tf.Tensor]:
        if node.type in feeds.OPS and self._kept is not None:
            return self._kept.outputs(node, inputs)
        if node.type.startswith("CheckNumerics"):
            return inputs
        if can_run_again(node, inputs):
            return super().compute(node, inputs)
        if node.outputs or _ON_VARIABLES.match(node.type):
            raise CannotReplay(node.type)
        return []  # Only an effect, such as a print or a summary.

    def _is_due(self, position: Position, step: Step, outputs: list[tf.Tensor]) -> bool:
        is_skipped = position.node.type in feeds.OPS or _is_only_an_effect(position.node)
        return not is_skipped and super()._is_due(position, step, outputs)

    def _label(self, position: Position, inputs: list[Value]) -> LayerName:
        source = self._source_of(position.body.name, position.node.name)
        if source is not None:
            return label_of(source)
        # A loaded function was not traced here, so its ops belong to the line that calls it.
        return self._callers.get(position.caller) or label_of(self._source_of("", "") or Source())


def can_run_again(node: Node, inputs: list[Data]) -> bool:
    if not node.signature.is_stateful or node.type in CALLS:
        return True
    if _ON_VARIABLES.match(node.type):
        return isinstance(inputs[0], replay.Slot)
    return randomness.is_random(node.type) or bool(_HARMLESS.match(node.type))


def _is_only_an_effect(node: Node) -> bool:
    return not node.outputs and not _ON_VARIABLES.match(node.type)


def label_of(source: Source) -> LayerName:
    layers = (OPTIMIZER,) if source.in_optimizer else source.layers
    where = [part for part in ("/".join(layers[1:] or layers), source.line) if part]
    layer = layers[-1] if layers else ""
    return LayerName(layer, " at ".join(where) or "(script)", source.backward, source.line)
