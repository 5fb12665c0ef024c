"""Joins neighbouring operations into groups, in time linear in the graph.

Steps are visited last first, and each joins the consumers that need it soonest. A group's depth is
its distance from the function's end. Every edge between two groups leads to a lesser depth, so
groups of one depth are independent, and joining them can make no cycle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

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


def find(graph: Graph, fusible: Mapping[Step, Operation]) -> list[Group]:
    """In the order of the graph, as are each group's operations."""
    uses: dict[Step | None, list[_Use]] = defaultdict(list)
    for step in (*(value.step for value in graph.results.values()), *graph.effects):
        uses[step].append(_Use(Group(0)))
    groups = []
    for step in reversed(graph.steps):
        needs = [_Use(use.group.current(), use.can_join) for use in uses.pop(step, ())]
        if not needs:
            continue
        operation = fusible.get(step)
        group = _joined(operation, needs) if operation else None
        if operation is None or group is None:
            group = Group(max(use.group.depth for use in needs) + 1)
            if operation is None or operation.has_integers:
                for source in step.sources():
                    uses[source].append(_Use(group))
                continue
            _add(group, operation, is_output=True)
            groups.append(group)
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
    position = {step: index for index, step in enumerate(graph.steps)}
    groups = [group for group in groups if group.merged_into is None]
    for group in groups:
        group.operations.sort(key=lambda operation: position[operation.step])
    return sorted(groups, key=lambda group: position[group.operations[-1].step])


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
    if len(members) > _MOST_OPERATIONS or buffers > MOST_BUFFERS or not _share_loops(members):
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


def _share_loops(members: list[Operation]) -> bool:
    longest: Shape = max((member.space for member in members), key=len)
    if any(member.space != longest[: len(member.space)] for member in members):
        return False
    sums = {(member.space, member.dims) for member in members if member.total}
    if not sums:
        newest = members[0]
        return newest.space == longest or newest.step.type not in operations.COSTLY
    (space, rows), *others = sums
    is_between = (len(rows) < len(member.dims) < len(space) for member in members)
    return not others and space == longest and not any(is_between)


def _device(operation: Operation) -> str:
    """Empty for this machine's first GPU, where steps without a device run too."""
    name = operation.step.node.device
    spec = name and tf.DeviceSpec.from_string(name)
    is_usual = not spec or (spec.job in (None, "localhost") and not spec.device_index)
    return "" if is_usual else name
