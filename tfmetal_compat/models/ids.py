"""Finds the inputs that are looked up in a table, such as an Embedding's, and gives them ids."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat.graph import devices
from tfmetal_compat.graph.programs import Program
from tfmetal_compat.models.data import Data
from tfmetal_compat.models.interpreter import Interpreter, Position, Value
from tfmetal_compat.models.variables import Variables

# Which input holds the ids, and how many there are to choose from.
_LOOKUPS: dict[str, tuple[int, Any]] = {
    "Gather": (1, lambda inputs: inputs[0].shape[0]),
    "GatherV2": (1, lambda inputs: inputs[0].shape[int(inputs[2])]),
    "ResourceGather": (1, lambda inputs: inputs[0].shape[0]),
    "OneHot": (0, lambda inputs: int(inputs[1])),
    "DenseBincount": (0, lambda inputs: int(inputs[1])),
}
# Ids are still ids after these.
_MOVES = frozenset(
    """Cast Reshape ExpandDims Squeeze Transpose StridedSlice Slice Split SplitV Unpack Pack
    ConcatV2 Select SelectV2 Minimum Maximum Round EnsureShape GatherV2""".split()  # noqa: SIM905
)


def make_valid(data: Data, program: Program, rng: np.random.Generator) -> None:
    if program.ops.isdisjoint(_LOOKUPS):
        return
    tracker = _Tracker(program)
    with tf.device(devices.CPU):
        tracker.inputs = [
            tf.constant(array if array.dtype.kind == "O" else np.ones_like(array))
            for array in data.batch(data.arrays, 0)
        ]
    with contextlib.suppress(tf.errors.OpError):  # The check itself will say what is wrong.
        tracker.run([*tracker.inputs, *Variables(devices.CPU).captures(program)])
    for index, limit in tracker.limits.items():
        array = data.arrays[index]
        if array.dtype.kind in "iu":
            limit = min(limit, np.iinfo(array.dtype).max + 1)
        # Id 0 often means padding, which recurrent layers accept at the end alone.
        values = rng.integers(min(1, limit - 1), limit, array.shape)
        data.arrays[index] = values.astype(array.dtype)


class _Tracker(Interpreter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.inputs: list[object] = []
        self.limits: dict[int, int] = {}

    def visit(self, position: Position, inputs: list[Value]) -> list[Value]:
        op, sources = position.node.type, [self._sources(value) for value in inputs]
        if op in _LOOKUPS:
            ids, size = _LOOKUPS[op]
            for index in sources[ids]:
                limit = max(size([value.data for value in inputs]), 1)
                self.limits[index] = min(limit, self.limits.get(index, limit))
            sources = sources[:ids]
        origin = frozenset().union(*sources) if op in _MOVES else None
        return [Value(value.data, origin) for value in super().visit(position, inputs)]

    def _sources(self, value: Value) -> frozenset[int]:
        own = (index for index, tensor in enumerate(self.inputs) if tensor is value.data)
        return value.origin or frozenset(own)
