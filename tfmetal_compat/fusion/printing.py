"""Writes the Metal source of a launch. Sizes and constants are parameters, never in the text."""

from __future__ import annotations

import hashlib
import itertools
from dataclasses import dataclass

import numpy as np

from tfmetal_compat.fusion.grouping import Group
from tfmetal_compat.fusion.operations import Operand, Operation
from tfmetal_compat.fusion.scheduling import Launch
from tfmetal_compat.fusion.steps import Value
from tfmetal_compat.graph.shapes import Shape

# dtype -> the type that a kernel computes in, and the format that shaders/ reads and writes.
_TYPES = {
    "float32": ("float", "Float32"),
    "float16": ("float", "Float16"),
    "bfloat16": ("float", "BFloat16"),
    "bool": ("bool", "Bool"),
    "int32": ("long", "Int32"),
    "int64": ("long", "Int64"),
}
_ROW = 32  # The threads that the host starts for each row: one SIMD group.
_GRID = [
    "uint id [[thread_position_in_grid]]",
    "uint threads [[threads_per_grid]]",
    "uint width [[threads_per_simdgroup]]",
]


@dataclass
class Kernel:
    name: str
    source: str
    sizes: list[Shape]  # The first parameters, each the product of these.
    constants: list[int]  # The others, as 32-bit words.
    work: list[Shape]  # The largest of these products decides how many threads run.


def kernel(launch: Launch) -> Kernel:
    text = _Text(launch)
    body = [line for group in launch.groups for line in _loops(text, group)]
    parameters = [
        *(f"device const {_bits(value)}* {name}" for value, name in text.inputs.items()),
        *(f"device {_bits(value)}* {name}" for value, name in text.outputs.items()),
        "constant uint* sizes",
    ]
    parameters = [f"{declared} [[buffer({index})]]" for index, declared in enumerate(parameters)]
    start = ["using namespace compat;", f"constant uint* constants = sizes + {len(text.sizes)};"]
    rest = "(\n    " + ",\n    ".join([*parameters, *_GRID]) + ") "
    rest += "\n".join(_block("", [*start, *body])).lstrip() + "\n"
    # The simulator's faults read the type of the first output from the name.
    name = f"Fused_{hashlib.sha256(rest.encode()).hexdigest()[:16]}_{launch.outputs[0].dtype.name}"
    return Kernel(name, f"kernel void {name}{rest}", text.sizes, text.constants, text.work)


class _Text:
    """What the loops of one kernel share."""

    def __init__(self, launch: Launch) -> None:
        self.inputs = {value: f"in{index}" for index, value in enumerate(launch.inputs)}
        self.outputs = {value: f"out{index}" for index, value in enumerate(launch.outputs)}
        self.operations = {operation.result: operation for operation in launch.operations}
        self.sizes: list[Shape] = []
        self.constants: list[int] = []
        self.work: list[Shape] = []
        self.names = (f"v{number}" for number in itertools.count())
        self.row_loops = 0

    def size(self, factors: Shape) -> str:
        self.sizes.append(factors)
        return f"sizes[{len(self.sizes) - 1}]"

    def constant(self, value: Value) -> str:
        kind = _TYPES[value.dtype.name][0]
        array = np.ravel(np.asarray(value.known)).astype(
            np.float32 if kind == "float" else np.int64
        )
        at = len(self.constants)
        self.constants += array.view(np.uint32).tolist()
        if kind == "float":
            return f"as_type<float>(constants[{at}])"
        return f"{kind}(ulong(constants[{at}]) | ulong(constants[{at + 1}]) << 32)"


class _Scope:
    """The body of one loop over `space`. The scope of a row holds loops over its columns."""

    def __init__(self, text: _Text, space: Shape, index: str, row: _Scope | None = None) -> None:
        self.lines: list[str] = []
        self._text, self._space, self._index, self._row = text, space, index, row
        self._known: dict[object, str] = {}

    def store(self, value: Value) -> None:
        stored = f"{_TYPES[value.dtype.name][1]}::encode({self._result(value)})"
        self.lines.append(f"{self._text.outputs[value]}[{self._index}] = {stored};")

    def over_columns(self, space: Shape) -> _Scope:
        return _Scope(self._text, space, "i", self)

    def add_column_loop(self, columns: _Scope) -> None:
        head = "for (uint column = lane; column < columns; column += width)"
        self.lines += _block(head, ["const uint i = row * columns + column;", *columns.lines])

    def _result(self, value: Value) -> str:
        operation = self._text.operations[value]
        if self._row is not None and len(operation.dims) <= len(self._row._space):
            return self._row._result(value)
        if value not in self._known:
            found = self._sum(operation) if operation.total else self._expression(operation)
            kind, form = _TYPES[value.dtype.name]
            is_short = value.dtype.name in ("float16", "bfloat16")
            # Each result is rounded as its own op rounds it, so overflows stay where they were.
            found = f"rounded<{form}>({kind}({found}))" if is_short else f"{kind}({found})"
            self._known[value] = self._declare(kind, found)
        return self._known[value]

    def _expression(self, operation: Operation) -> str:
        form = _TYPES[operation.result.dtype.name][1]
        return operation.expression.format(*map(self._operand, operation.operands), format=form)

    def _sum(self, operation: Operation) -> str:
        total, columns = next(self._text.names), self.over_columns(operation.space)
        term = columns._expression(operation)
        columns.lines.append(f"{total} += {term};")
        self.lines.append(f"float {total} = 0.0f;")
        self.add_column_loop(columns)
        return operation.total.format(f"metal::simd_sum({total})")

    def _operand(self, operand: Operand) -> str:
        value = operand.value
        if value in self._text.operations:
            return self._result(value)
        kind, form = _TYPES[value.dtype.name]
        if operand.is_constant:
            return self._declare(kind, self._text.constant(value))
        axes = operand.axes + (False,) * (len(self._space) - len(operand.axes))
        if (value, axes) not in self._known:
            element = f"{self._text.inputs[value]}[{self._position(axes)}]"
            self._known[value, axes] = self._declare(kind, f"{form}::decode({element})")
        return self._known[value, axes]

    def _position(self, axes: tuple[bool, ...]) -> str:
        """Where a tensor that varies along these axes holds this iteration's element."""
        if all(axes) or not any(axes):
            return self._index if any(axes) else "0"
        rows = 0 if self._row is None else len(self._row._space)
        if rows and len(set(axes[:rows])) == len(set(axes[rows:])) == 1:
            return "row" if axes[0] else "column"
        if axes not in self._known:
            self._known[axes] = self._declare("uint", self._strided(axes))
        return self._known[axes]

    def _strided(self, axes: tuple[bool, ...]) -> str:
        position, start = "", 0
        for varies, run in itertools.groupby(axes):
            end = start + len(list(run))
            if varies:
                inner, size = self._space[end:], self._text.size(self._space[start:end])
                along = f"{self._index} / {self._text.size(inner)}" if inner else self._index
                along = f"{along} % {size}" if start else along
                position = f"({position}) * {size} + {along}" if position else along
            start = end
        return position

    def _declare(self, kind: str, expression: str) -> str:
        name = next(self._text.names)
        self.lines.append(f"const {kind} {name} = {expression};")
        return name


def _loops(text: _Text, group: Group) -> list[str]:
    by_dims: dict[Shape, list[Value]] = {}
    for value in group.outputs:
        by_dims.setdefault(text.operations[value].dims, []).append(value)
    lines = []
    summed = next((operation for operation in group.operations if operation.total), None)
    if summed is not None:
        lines += _row_loop(
            text, summed, by_dims.pop(summed.dims, []), by_dims.pop(summed.space, [])
        )
    for dims, values in by_dims.items():
        scope = _Scope(text, dims, "i")
        for value in values:
            scope.store(value)
        text.work.append(dims)
        lines += _block(f"for (uint i = id; i < {text.size(dims)}; i += threads)", scope.lines)
    return lines


def _row_loop(
    text: _Text, summed: Operation, by_row: list[Value], by_element: list[Value]
) -> list[str]:
    """One SIMD group takes each row. Its lanes all store the row's own results, which are equal."""
    row = _Scope(text, summed.dims, "row")
    for value in by_row:
        row.store(value)
    if by_element:
        columns = row.over_columns(summed.space)
        for value in by_element:
            columns.store(value)
        row.add_column_loop(columns)
    # Each loop starts at another SIMD group, so that loops with one row run side by side.
    first = f"(id / width + {text.row_loops}) % (threads / width)"
    text.row_loops += 1
    text.work += [(*summed.dims, _ROW), (text.row_loops, _ROW)]
    head = f"for (uint row = {first}; row < {text.size(summed.dims)}; row += threads / width)"
    length = text.size(summed.space[len(summed.dims) :])
    return _block(head, [f"const uint lane = id % width, columns = {length};", *row.lines])


def _block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


def _bits(value: Value) -> str:
    return f"compat::{_TYPES[value.dtype.name][1]}::Bits"
