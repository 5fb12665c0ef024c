"""Turns a variable's reads and writes into plain values, and keeps the order of all effects.

Steps arrive in an order that runs. Any stateful step that is not understood is a barrier: every
variable is up to date before it, and is read anew after it. Between barriers, a variable is read
at most once and written at most once, so the arithmetic in between can be one kernel.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import tensorflow as tf

from tfmetal_compat.fusion.steps import FLOATS, Graph, Step, Value
from tfmetal_compat.graph import op_defs
from tfmetal_compat.graph.shapes import Shape
from tfmetal_compat.lowering import updates

# Makes the step for an elementwise op, beside another step.
Compute = Callable[[str, list[Value], Step], Value]

_INCREMENTS = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
_READERS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_TOUCHES_ONLY_ITS_VARIABLES = re.compile("Resource|Assign.*VariableOp|ReadVariableOp|VariableShape")
_HAS_PRIVATE_STATE = re.compile("Random|TruncatedNormal|Multinomial|CudnnRNN")


@dataclass
class Variable:
    dtype: tf.DType
    shape: Shape
    on_gpu: bool
    held: Value | None = None  # Its present value.
    unwritten: list[Step] = field(default_factory=list)  # The steps whose writes `held` awaits.
    last_write: list[Step] = field(default_factory=list)
    reads: list[Step] = field(default_factory=list)  # Since that write.


class Effects:
    def __init__(self, graph: Graph, variables: Mapping[Value, Variable], compute: Compute) -> None:
        self._graph, self._variables, self._compute = graph, variables, compute
        self._barrier: list[Step] = []
        self._since_barrier: list[Step] = []
        self._from_variables: set[Value] = set()

    def orders(self, step: Step) -> bool:
        """Whether the step only uses variables, whose order is kept here and needs no edges."""
        handles = [value for value in step.inputs if value.dtype == tf.resource]
        is_known = handles and all(handle in self._variables for handle in handles)
        return bool(is_known and _TOUCHES_ONLY_ITS_VARIABLES.match(step.type))

    def absorb(self, step: Step) -> list[Value] | None:
        """The outputs of a step on variables, if it need not run."""
        handle, *rest = step.inputs
        variable = self._variables[handle]
        step.on_gpu &= variable.on_gpu  # It runs where its variable is.
        if not step.on_gpu:
            return None
        if step.type == "ReadVariableOp" and step.attr("dtype") == variable.dtype:
            return [self._read(handle, step)]
        if step.type in updates.FORMULAS:
            return self._update(step)
        if not rest or (rest[0].dtype, rest[0].shape) != (variable.dtype, variable.shape):
            return None
        if step.type == "AssignVariableOp":
            return self._write(handle, rest[0], step)
        # Counters and plain sums stay atomic, since several threads may add to one.
        is_update = variable.shape != () and rest[0] in self._from_variables
        if step.type in _INCREMENTS and variable.dtype in FLOATS and is_update:
            total = self._compute(_INCREMENTS[step.type], [self._read(handle, step), rest[0]], step)
            return self._write(handle, total, step)
        return None

    def note(self, step: Step) -> None:
        """Call it just before a step joins the graph."""
        if self.orders(step):
            self._order(step)
        elif is_barrier(step):
            self._flush()
            step.after += [*self._barrier, *self._since_barrier]
            self._barrier, self._since_barrier = [step], []
        elif op_defs.is_stateful(step.type):
            self._graph.effects.append(step)
        if self.orders(step) or not self._from_variables.isdisjoint(step.inputs):
            self._from_variables.update(step.outputs)

    def finish(self) -> None:
        self._flush()
        writes = [step for step in self._since_barrier if step.type not in _READERS]
        self._graph.effects += [*self._barrier, *writes]

    def _read(self, handle: Value, beside: Step) -> Value:
        variable = self._variables[handle]
        if variable.held is None:
            step = self._graph.new_step("ReadVariableOp", [handle], beside, dtype=variable.dtype)
            self._order(step)
            variable.held = self._graph.add(step, variable.dtype, variable.shape)
            self._from_variables.add(variable.held)
        return variable.held

    def _write(self, handle: Value, value: Value, step: Step) -> list[Value]:
        self._variables[handle].held = value
        self._variables[handle].unwritten.append(step)
        return []

    def _update(self, step: Step) -> list[Value] | None:
        handles = [value for value in step.inputs if value.dtype == tf.resource]
        variables, rest = [self._variables[each] for each in handles], step.inputs[len(handles) :]
        shape = variables[0].shape
        names = op_defs.parameters(step.type)[len(handles) :]
        shapes = [shape if name in ("grad", "delta") else () for name in names]
        fits = all((v.dtype, v.shape, v.on_gpu) == (tf.float32, shape, True) for v in variables)
        if not fits or any(value.shape != wanted for value, wanted in zip(rest, shapes)):
            return None
        terms = [_Term(self, step, x) for x in (*(self._read(h, step) for h in handles), *rest)]
        settings = updates.Settings(
            lambda x: x.apply("Sqrt"), lambda x, y: x.apply("Maximum", y), step.attrs()
        )
        for handle, term in zip(handles, updates.FORMULAS[step.type](settings, *terms)):
            self._write(handle, term.value, step)
        return []

    def _order(self, step: Step) -> None:
        for handle in (value for value in step.inputs if value in self._variables):
            variable = self._variables[handle]
            self._store(handle)
            step.after += [other for other in variable.last_write if other is not step]
            if step.type in _READERS:
                variable.reads.append(step)
            else:
                step.after += variable.reads
                variable.held, variable.last_write, variable.reads = None, [step], []
        step.after += self._barrier
        self._since_barrier.append(step)

    def _store(self, handle: Value) -> None:
        variable = self._variables[handle]
        value, writers, variable.unwritten = variable.held, variable.unwritten, []
        if writers and value is not None:
            inputs = [handle, value]
            step = self._graph.new_step("AssignVariableOp", inputs, writers[-1], dtype=value.dtype)
            step.after = [other for writer in writers for other in writer.after]
            self._order(step)
            self._graph.steps.append(step)
            variable.held = value

    def _flush(self) -> None:
        for handle, variable in self._variables.items():
            self._store(handle)
            variable.held = None

    def compute(self, op: str, operands: list[Value | int], beside: Step) -> Value:
        values = [
            self._graph.constant(x, tf.float32) if isinstance(x, int) else x for x in operands
        ]
        return self._compute(op, values, beside)


def is_barrier(step: Step) -> bool:
    if step.type == "Identity":
        return False
    takes_handle = any(value.dtype == tf.resource for value in step.inputs)
    is_private = _HAS_PRIVATE_STATE.match(step.type)
    return takes_handle or (op_defs.is_stateful(step.type) and not is_private)


@dataclass
class _Term:
    """A value with operators, for the formulas of the update ops."""

    effects: Effects
    beside: Step
    value: Value

    def apply(self, op: str, *others: _Term) -> _Term:
        return self._of(op, [self.value, *(other.value for other in others)])

    def _of(self, op: str, operands: list[Value | int]) -> _Term:
        return _Term(self.effects, self.beside, self.effects.compute(op, operands, self.beside))

    def __add__(self, other: _Term) -> _Term:
        return self.apply("AddV2", other)

    def __sub__(self, other: _Term) -> _Term:
        return self.apply("Sub", other)

    def __rsub__(self, other: int) -> _Term:
        return self._of("Sub", [other, self.value])

    def __mul__(self, other: _Term) -> _Term:
        return self.apply("Mul", other)

    def __truediv__(self, other: _Term) -> _Term:
        return self.apply("RealDiv", other)
