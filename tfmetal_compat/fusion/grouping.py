"""Joins neighbouring operations into groups, in time linear in the graph.

Steps are visited last first, and each joins the consumers that need it soonest. A group's depth is
its distance from the function's end. Every edge between two groups leads to a lesser depth, so
groups of one depth are independent, and joining them can make no cycle. A second pass, first to
last, joins what was split only because one of its results is needed sooner than another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Optional

import tensorflow as tf

from tfmetal_compat.fusion import operations
from tfmetal_compat.fusion.operations import Operation
from tfmetal_compat.fusion.steps import FLOATS, Graph, Step, Value
from tfmetal_compat.graph.shapes import Shape

MOST_BUFFERS = 30  # Metal binds 31, and one holds the parameters.
_MOST_OPERATIONS = 100


@dataclass(eq=False)
class Group:
    """The shapes of its operations are all the start of one longest shape."""

    depth: int
    device: str = ""
    operations: list[Operation] = field(default_factory=list)  # Empty for any other step.
    inputs: dict[Value, None] = field(default_factory=dict)  # An ordered set.
    outputs: list[Value] = field(default_factory=list)
    merged_into: Group | None = None

    def current(self) -> Group:
        return self if self.merged_into is None else self.merged_into.current()


class _Use(NamedTuple):
    group: Group
    can_join: bool = False


Uses = Mapping[Optional[Step], list[_Use]]


def find(graph: Graph, fusible: Mapping[Step, Operation]) -> list[Group]:
    """In the order of the graph, as are each group's operations."""
    placed, uses = _join_consumers(graph, fusible)
    position = {step: index for index, step in enumerate(graph.steps)}
    groups = [group for group in _join_producers(placed, uses) if group.operations]
    for group in groups:
        group.operations.sort(key=lambda operation: position[operation.step])
    return sorted(groups, key=lambda group: position[group.operations[-1].step])


def _join_consumers(
    graph: Graph, fusible: Mapping[Step, Operation]
) -> tuple[dict[Step, Group], Uses]:
    """The group of each step that is needed, and the groups that need it."""
    uses: dict[Step | None, list[_Use]] = defaultdict(list)
    for step in (*(value.step for value in graph.results.values()), *graph.effects):
        uses[step].append(_Use(Group(0)))
    placed = {}
    for step in reversed(graph.steps):
        needs = _current(uses[step])
        if not needs:
            continue
        operation = fusible.get(step)
        joined = _joined(operation, needs) if operation else None
        group = placed[step] = joined or Group(max(use.group.depth for use in needs) + 1)
        if operation is None or (operation.has_integers and not joined):
            for source in step.sources():
                uses[source].append(_Use(group))
            continue
        if not joined:
            _add(group, operation, is_output=True)
        for operand in operation.operands:
            # Only then does the operand's own shape start the shape of this operation.
            leads = list(operand.axes) == sorted(operand.axes, reverse=True)
            uses[operand.value.step].append(_Use(group, leads))
        sizes = (size for size in operation.space if isinstance(size, str))
        for size in sizes:
            uses[graph.definers[size][0].step].append(_Use(group))
        for source in step.after:  # Gradients put such edges between plain arithmetic.
            is_alike = source in fusible and fusible[source].space == operation.space
            uses[source].append(_Use(group, is_alike))
    return placed, uses


def _join_producers(placed: Mapping[Step, Group], uses: Uses) -> list[Group]:
    """Joins a group to the one producer that it waits for longest, and gives the depths anew.

    Its other producers are nearer the function's start, so none of them depends on that one.
    """
    producers: dict[Group, list[_Use]] = {group.current(): [] for group in placed.values()}
    for step, group in placed.items():
        for use in _current(uses[step]):
            if use.group in producers and use.group is not group.current():
                producers[use.group].append(_Use(group, use.can_join))
    height: dict[Group, int] = {}  # The distance from the start.
    for group in sorted(producers, key=lambda group: -group.depth):
        given = _current(producers[group])
        latest = max((height[use.group] for use in given), default=0)
        last = {use for use in given if height[use.group] == latest}
        producer, can_join = last.pop() if len(last) == 1 else (group, False)
        if can_join and _absorbed(producer, group, uses):
            producers[producer] += given
        else:
            height[group] = latest + 1 if given or group.operations else 0
            group.depth = 1
    for group in sorted(height, key=lambda group: -height[group]):
        for use in _current(producers[group]):
            if use.group is not group:
                use.group.depth = max(use.group.depth, group.depth + 1)
    return list(height)


def _absorbed(producer: Group, consumer: Group, uses: Uses) -> bool:
    """Makes one group of two that loop over the same shape, if they fit."""
    members = [*producer.operations, *consumer.operations]
    if not (producer.operations and consumer.operations) or producer.device != consumer.device:
        return False
    if _longest(producer.operations) != _longest(consumer.operations):
        return False
    made = {member.result for member in members}
    inputs = [value for value in {**producer.inputs, **consumer.inputs} if value not in made]
    outputs = [
        value
        for value in (*producer.outputs, *consumer.outputs)
        if any(use.group not in (producer, consumer) for use in _current(uses[value.step]))
    ]
    if not _fit(members, len(inputs) + len(outputs)):
        return False
    producer.operations, producer.inputs, producer.outputs = members, dict.fromkeys(inputs), outputs
    consumer.merged_into = producer
    return True


def _current(uses: list[_Use]) -> list[_Use]:
    return [_Use(use.group.current(), use.can_join) for use in uses]


def _joined(operation: Operation, needs: list[_Use]) -> Group | None:
    """Makes one group of the operation and its soonest consumers, if they all allow it."""
    depth = max(use.group.depth for use in needs)
    soonest = [use for use in needs if use.group.depth == depth]
    is_output = len(soonest) < len(needs)
    groups = list(dict.fromkeys(use.group for use in soonest))
    if not all(use.can_join for use in soonest) or (is_output and operation.has_integers):
        return None
    if len(groups) > MOST_BUFFERS or any(each.device != _device(operation) for each in groups):
        return None
    members = [operation, *(member for each in groups for member in each.operations)]
    if operation.has_integers and not any(member.result.dtype in FLOATS for member in members):
        return None  # Such as a loop's condition, which the host needs.
    inputs = {*_buffers(operation), *(value for each in groups for value in each.inputs)}
    buffers = len(inputs - {operation.result}) + is_output + sum(len(g.outputs) for g in groups)
    is_repeated = operation.space != _longest(members) and not any(m.total for m in members)
    if not _fit(members, buffers) or (is_repeated and operation.step.type in operations.COSTLY):
        return None
    group, *others = groups
    for other in others:
        group.operations += other.operations
        group.inputs.update(other.inputs)
        group.outputs += other.outputs
        other.merged_into = group
    _add(group, operation, is_output)
    return group


def _add(group: Group, operation: Operation, is_output: bool) -> None:
    group.device = _device(operation)
    group.operations.append(operation)
    group.inputs.pop(operation.result, None)
    group.inputs.update(dict.fromkeys(_buffers(operation)))
    if is_output:
        group.outputs.append(operation.result)


def _buffers(operation: Operation) -> list[Value]:
    return [operand.value for operand in operation.operands if not operand.is_constant]


def _longest(members: list[Operation]) -> Shape:
    return max((member.space for member in members), key=len)


def _fit(members: list[Operation], buffers: int) -> bool:
    return len(members) <= _MOST_OPERATIONS and buffers <= MOST_BUFFERS and _share_loops(members)


def _share_loops(members: list[Operation]) -> bool:
    longest = _longest(members)
    if any(member.space != longest[: len(member.space)] for member in members):
        return False
    sums = {(member.space, member.dims) for member in members if member.total}
    if not sums:
        return True
    (space, rows), *others = sums
    is_between = (len(rows) < len(member.dims) < len(space) for member in members)
    return not others and space == longest and not any(is_between)


def _device(operation: Operation) -> str:
    """Empty for this machine's first GPU, where steps without a device run too."""
    name = operation.step.node.device
    spec = name and tf.DeviceSpec.from_string(name)
    is_usual = not spec or (spec.job in (None, "localhost") and not spec.device_index)
    return "" if is_usual else name
