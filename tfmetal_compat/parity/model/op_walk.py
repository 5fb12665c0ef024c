"""Walks a program on the CPU and has each op judged on the GPU, with those it is fused with."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetal_compat.errors import InputError
from tfmetal_compat.graph import devices, recording, replay
from tfmetal_compat.graph.programs import Node, Program
from tfmetal_compat.models import randomness
from tfmetal_compat.models.interpreter import CALLS, Interpreter, Position, Value
from tfmetal_compat.models.layer_names import OPTIMIZER, LayerName, LayerNames
from tfmetal_compat.models.variables import to_host
from tfmetal_compat.parity.model import judging
from tfmetal_compat.parity.model.findings import Findings
from tfmetal_compat.parity.model.groups import Group, Link, Step, Stored
from tfmetal_compat.parity.model.placement import Placement
from tfmetal_compat.parity.model.results import BACKWARD, UPDATE
from tfmetal_compat.parity.results import FAILURES

# A fused kernel is built round one of these, so a chain starts anew there.
_ANCHOR = re.compile("MatMul|Conv[23]D|Einsum")
_LONGEST_CHAIN = 12
_LARGEST_CONSTANT = 16
_LARGE = 2**16
# The first output that is private to the kernel, by the start of the op's or the call's name.
_PRIVATE_FROM = {"FusedBatchNorm": 3, "CudnnRNNBackprop": 4, "CudnnRNN": 3, "lstm_": 4, "gru_": 3}
_SHAPES = ("Shape", "ShapeN", "Size", "Rank")


class Origin(NamedTuple):
    """What is known of a value."""

    label: LayerName
    order: int  # Counts the ops before the one that made it.
    constant: bool
    link: Link | None  # Set if its consumer may be fused with its maker.


class OpWalk(Interpreter):
    """Without a `placement`, the ops run eagerly and nothing is fused."""

    def __init__(
        self,
        program: Program,
        phase: str,
        placement: Placement | None,
        layer_names: LayerNames,
        comparer: judging.Comparer,
        findings: Findings,
    ) -> None:
        super().__init__(program)
        self._phase, self._placement, self._layer_names = phase, placement, layer_names
        self._comparer, self._findings = comparer, findings
        self._callers: dict[str, LayerName] = {}
        self._seen: Counter[Hashable] = Counter()
        self._order = 0

    def enter(self, position: Position, function: str, inputs: list[Value]) -> list[Value]:
        self._callers[f"{position.path}/"] = self._label(position, inputs)
        return super().enter(position, function, inputs)

    def visit(self, position: Position, inputs: list[Value]) -> list[Value]:
        node, label, data = (
            position.node,
            self._label(position, inputs),
            [value.data for value in inputs],
        )
        plumbing = node.type in recording.PLUMBING and node.type not in CALLS
        judged = not (plumbing or randomness.is_random(node.type))
        before = [Stored(d.read()) if judged and isinstance(d, replay.Slot) else d for d in data]
        outputs, on_cpu = self._compute(node, data, label)
        constant = node.type in _SHAPES or (
            not node.signature.is_stateful and all(v.origin and v.origin.constant for v in inputs)
        )
        rewritten = self._placement is not None and not self._placement.is_intact(
            position.path, node.type
        )
        step, private = Step(node, label, before), self._first_private(node)
        fusable = judged and self._placement is not None and not (constant or node.type in CALLS)
        fusable = fusable and all(map(_is_float, outputs))
        if judged:
            self._link(step, inputs, fusable)
            used = [
                i for i in range(min(private, len(outputs))) if position.body.uses[node.name, i]
            ]
            results = {index: outputs[index] for index in used if _is_plain(outputs[index])}
            after = [item.read() for item in data if isinstance(item, replay.Slot)]
            if on_cpu and not (constant and rewritten) and self._is_due(position, step, outputs):
                fusable &= self._inspect(position, step, results, after, rewritten)
        self._order += 1
        fusable = fusable and all(map(_is_plain, before))
        # A graph pass may also lose the op after a product and leave the product as it is.
        leads = fusable and len(chain := step.chain()) <= 3 and _ANCHOR.search(chain[0].node.type)

        def origin(index: int) -> Origin:
            offered = (fusable and rewritten) or (
                leads and position.body.uses[node.name, index] == 1
            )
            link = Link(step, index, index >= private) if offered or index >= private else None
            return Origin(label, self._order, constant, link)

        return [Value(output, origin(index)) for index, output in enumerate(outputs)]

    def _compute(
        self, node: Node, data: list[Any], label: LayerName
    ) -> tuple[list[tf.Tensor], bool]:
        """The outputs, and whether the CPU could compute them."""
        try:
            outputs = self.compute(node, data)
        except tf.errors.OpError as error:
            verdict = judging.failure(error)
            try:
                if verdict.status != "unsupported" and error.error_code != tf.errors.UNIMPLEMENTED:
                    raise
                with tf.device(devices.GPU):
                    outputs = replay.run_op(node, data)
            except tf.errors.OpError:
                raise InputError(
                    f"{node.type} in {label.path!r} fails on the CPU too: {verdict.message}"
                ) from None
        plain: list[tf.Tensor] = list(filter(_is_plain, outputs))
        if node.type in recording.PLUMBING or not any(
            "GPU:" in output.backing_device for output in plain
        ):
            return outputs, True
        verdict = judging.Judgement("unsupported", message=f"the CPU has no {node.type} to compare")
        self._findings.add(
            label, self._phase_of(label), self._placement is None, (node.type,), verdict
        )
        return [to_host(output) for output in outputs], False

    def _link(self, step: Step, inputs: list[Value], fusable: bool) -> None:
        origins = [(index, value.origin) for index, value in enumerate(inputs) if value.origin]
        step.constants = frozenset(
            index
            for index, origin in origins
            if origin.constant
            and _is_plain(step.inputs[index])
            and step.inputs[index].shape.num_elements() <= _LARGEST_CONSTANT
        )
        for index, link in ((index, origin.link) for index, origin in origins if origin.link):
            maker = link.step
            if link.private or (
                fusable
                and maker.label.backward == step.label.backward
                and (maker.node.type == "Pad" or not _ANCHOR.search(step.node.type))
                and len(step.chain()) + len(maker.chain()) <= _LONGEST_CHAIN
            ):
                step.links[index] = link

    def _is_due(self, position: Position, step: Step, outputs: list[tf.Tensor]) -> bool:
        """Whether it has floats to judge. Of a loop's turns and an optimizer's variables, which
        repeat the same ops, a few are enough."""
        fed = [value for index, value in enumerate(step.inputs) if index not in step.links]
        tensors = [value.value if isinstance(value, Stored) else value for value in fed]
        if not all(map(_is_plain, tensors)) or not any(map(_is_float, [*tensors, *outputs])):
            return False
        key: Hashable = position.path
        if step.label.layer == OPTIMIZER:
            sizes = [tensor.shape.num_elements() for tensor in tensors]
            key = (
                position.node.type,
                len(step.links),
                *((size > 1, size > _LARGE) for size in sizes),
            )
        self._seen[key] += 1
        count = self._seen[key]
        return count <= 3 or count & (count - 1) == 0

    def _inspect(
        self,
        position: Position,
        step: Step,
        results: dict[int, tf.DType],
        after: list[tf.Tensor],
        rewritten: bool,
    ) -> bool:
        """Says whether the step was right. If not, no later one is fused with it."""
        if not results and not after:
            return True
        phase, eager = self._phase_of(step.label), self._placement is None
        cpu, dtypes = [*results.values(), *after], {i: t.dtype for i, t in results.items()}
        if all(map(_is_all_nan, cpu)):  # Any fault would agree with these.
            self._findings.only_nan[step.label.path] = None
            return True
        if self._placement and self._placement.on_cpu(position.path):
            self._findings.add(
                step.label, phase, eager, (step.node.type,), judging.Judgement("cpu")
            )
            return True

        def decide(steps: list[Step]) -> tuple[Group, judging.Judgement]:
            as_traced = rewritten or len(steps) > 1 or self._findings.with_fixes
            group = Group.of(self.program, steps, dtypes, eager, as_traced)
            return group, self._comparer.decide(group, cpu)

        chain = step.chain(None if rewritten else 0)
        group, verdict = decide(chain)
        if verdict.status not in FAILURES:
            self._findings.add(step.label, phase, eager, (step.node.type,), verdict)
            return verdict.status != "unsupported"
        for depth in range(len(chain)):
            if len(shorter := step.chain(depth)) >= len(chain):
                break
            if (attempt := decide(shorter))[1].status in FAILURES:
                group, verdict = attempt
                break
        if step.node.type not in CALLS or not self._blames_inside(position, step):
            self._findings.blame(group, cpu, phase, verdict)
        return False

    def _blames_inside(self, position: Position, step: Step) -> bool:
        """Looks for the wrong op of a call that was judged as one."""
        blamed = self._findings.blamed
        inputs = [replay.Slot(v.value) if isinstance(v, Stored) else v for v in step.inputs]
        self._callers[f"{position.path}/"] = step.label
        super().enter(position, step.node.values["f"], [Value(item) for item in inputs])
        return self._findings.blamed > blamed

    def _label(self, position: Position, inputs: list[Value]) -> LayerName:
        if self._phase == UPDATE:
            return LayerName(OPTIMIZER, OPTIMIZER)
        origins = [value.origin for value in inputs if value.origin]
        label = self._layer_names.of(position.path) or self._callers.get(position.caller)
        backward = self._layer_names.is_backward(position.path) or any(
            o.label.backward for o in origins
        )
        if label is None and backward and origins:
            # A function's gradient has no scope, but it takes what that function computed.
            # It may also take zeros for unused outputs, which belong to no layer.
            named = [
                o for o in origins if o.label.path != self._layer_names.whole().path
            ] or origins
            label = max(named, key=lambda origin: (not origin.label.backward, origin.order)).label
        label = label or self._layer_names.whole()
        return label._replace(backward=backward or label.backward)

    def _phase_of(self, label: LayerName) -> str:
        return BACKWARD if label.backward else self._phase

    def _first_private(self, node: Node) -> int:
        name = node.type
        if (
            name.startswith("CudnnRNN")
            and "Backprop" not in name
            and node.values["rnn_mode"] == "gru"
        ):
            return 2  # It has no cell state.
        if name in CALLS:
            body = self.program.body(node.values["f"])
            name = "" if body.attr("forward_function_name") else body.attr("api_implements")
        starts = (first for start, first in _PRIVATE_FROM.items() if name.startswith(start))
        return next(starts, len(node.outputs))


def _is_plain(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype not in (tf.variant, tf.resource, tf.string)


def _is_float(value: Any) -> bool:
    return _is_plain(value) and (value.dtype.is_floating or value.dtype.is_complex)


def _is_all_nan(tensor: tf.Tensor) -> bool:
    values = np.asarray(tensor).ravel() if _is_float(tensor) else np.zeros(0)
    return bool(values.size and values[0] != values[0] and (values != values).all())
