"""Decides the launches: independent groups, such as the updates of many variables, share one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from tfmetal_compat.fusion.grouping import MOST_BUFFERS, Group
from tfmetal_compat.fusion.operations import Operation
from tfmetal_compat.fusion.steps import Value

# All that a launch reads and writes is alive at once, so this bounds what sharing costs in memory.
MOST_SHARED_BYTES = 128 * 2**20
_MOST_OPERATIONS = 250  # Their sizes and constants must fit in Metal's 4 KB of parameters.


@dataclass(eq=False)
class Launch:
    groups: list[Group] = field(default_factory=list)

    @property
    def inputs(self) -> list[Value]:
        return list(dict.fromkeys(value for group in self.groups for value in group.inputs))

    @property
    def outputs(self) -> list[Value]:
        return [value for group in self.groups for value in group.outputs]

    @property
    def operations(self) -> list[Operation]:
        return [operation for group in self.groups for operation in group.operations]


def launches(groups: Iterable[Group]) -> list[Launch]:
    """Those that save something: a launch, or a trip to the CPU."""
    found: list[Launch] = []
    open_launches: dict[tuple[int, str], Launch] = {}
    for group in groups:
        if all(operation.is_copy for operation in group.operations):
            continue
        key = group.depth, group.device
        if key in open_launches and _fits(Launch([*open_launches[key].groups, group])):
            open_launches[key].groups.append(group)
            continue
        found.append(Launch([group]))
        if _fits(found[-1]):
            open_launches[key] = found[-1]
    return [launch for launch in found if _saves_something(launch.operations)]


def _fits(launch: Launch) -> bool:
    buffers = [*launch.inputs, *launch.outputs]
    if len(buffers) > MOST_BUFFERS or len(launch.operations) > _MOST_OPERATIONS:
        return False
    return sum(map(_bytes, buffers)) <= MOST_SHARED_BYTES


def _bytes(value: Value) -> float:
    sizes = [size if isinstance(size, int) else math.inf for size in value.shape or ()]
    return math.prod(sizes) * value.dtype.size


def _saves_something(operations: list[Operation]) -> bool:
    is_many = sum(operation.launches for operation in operations) > 1
    return is_many or not operations[0].step.has_kernel("GPU")
