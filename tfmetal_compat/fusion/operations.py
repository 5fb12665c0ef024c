"""Which steps a generated kernel can compute, and where each finds its operands."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfmetal_compat.fusion import folding
from tfmetal_compat.fusion.steps import FLOATS, Graph, Step, Value, squeezed
from tfmetal_compat.graph.shapes import Shape
from tfmetal_compat.native import sources

_COMPARISONS = {"Equal": "==", "NotEqual": "!=", "Less": "<", "LessEqual": "<="}
_COMPARISONS |= {"Greater": ">", "GreaterEqual": ">="}
_OPERATORS = {"Add": "+", "AddV2": "+", "Sub": "-", "Mul": "*", "Div": "/", "RealDiv": "/"}
_OPERATORS |= {**_COMPARISONS, "LogicalAnd": "&&", "LogicalOr": "||"}
_METAL = {
    "Abs": "fabs",
    "Round": "rint",
    "IsNan": "isnan",
    "IsInf": "isinf",
    "IsFinite": "isfinite",
}
_METAL |= {op: op.lower() for op in "Floor Ceil Rint Sqrt Rsqrt Exp Log Sin Cos".split()}  # noqa: SIM905

# In Metal. The functions are in shaders/generated.h, and the functors in shaders/functors.h.
EXPRESSIONS = {
    **{op: f"{{0}} {sign} {{1}}" for op, sign in _OPERATORS.items()},
    **{op: f"metal::{name}({{0}})" for op, name in _METAL.items()},
    **{op: f"{op}<Full>::apply({{0}}, {{1}})" for op in sources.activations()},
    **{op: f"{op}<Full>::apply({{0}}, {{1}}, {{2}})" for op in sources.gradients()},
    "Cast": "{0}",
    "Neg": "-{0}",
    "LogicalNot": "!{0}",
    "Square": "{0} * {0}",
    "SquaredDifference": "({0} - {1}) * ({0} - {1})",
    "Reciprocal": "1.0f / {0}",
    "Inv": "1.0f / {0}",
    "Sign": "{0} > 0.0f ? 1.0f : {0} < 0.0f ? -1.0f : {0}",
    "Maximum": "maximum({0}, {1})",
    "Minimum": "minimum({0}, {1})",
    "Pow": "metal::pow({0}, {1})",
    "DivNoNan": "{1} == 0.0f ? 0.0f : {0} / {1}",
    "MulNoNan": "{1} == 0.0f ? 0.0f : {0} * {1}",
    "Xdivy": "{0} == 0.0f ? 0.0f : {0} / {1}",
    "Xlogy": "{0} == 0.0f ? 0.0f : {0} * metal::log({1})",
    "Log1p": "any_log1p({0})",
    "Expm1": "any_expm1({0})",
    "Erfc": "erfc({0})",
    # The CPU gives these zeros too, but only for the elements that it does not vectorize.
    "SqrtGrad": "{1} == 0.0f ? 0.0f : 0.5f * {1} / {0}",
    "RsqrtGrad": "{1} == 0.0f ? 0.0f : -0.5f * ({1} * {0}) * ({0} * {0})",
    "ReciprocalGrad": "{1} == 0.0f ? 0.0f : -{1} * {0} * {0}",
    "SelectV2": "{0} ? {1} : {2}",
}
# A thread would rather load the result of these than work it out again for each element.
COSTLY = {"Pow", "Exp", "Log", "Sin", "Cos", "Log1p", "Expm1", "Erfc", "Erf", "Tanh", "Sigmoid"}
VIEWS = ("Reshape", "ExpandDims", "Squeeze", *folding.SUMS)
MOST_ELEMENTS = 2**31 - 1  # Kernels count in 32 bits.

_INTEGERS = (tf.int32, tf.int64)
_FOR_INTEGERS = {*_COMPARISONS, "Cast", "Add", "AddV2", "Sub"}
_LONGEST_ROW = 4096  # One SIMD group sums a row, so a longer one is faster in the plugin's kernel.
_SHORTEST_ROW = 16  # A shorter one leaves most of that group idle, which only a small tensor bears.


class Operand(NamedTuple):
    value: Value
    axes: tuple[bool, ...]  # Along which axes of the operation's space it varies.

    @property
    def is_constant(self) -> bool:
        return self.value.is_literal and not any(self.axes)


@dataclass(eq=False)
class Operation:
    """A step as a kernel sees it. Its shapes leave out every size of 1."""

    step: Step
    expression: str
    operands: list[Operand]
    space: Shape  # What it loops over.
    dims: Shape  # Of its result: the start of `space` for a sum, and otherwise all of it.
    total: str = ""  # For a sum, the expression that finishes it.
    launches: int = 1  # Without fusion.

    @property
    def result(self) -> Value:
        return self.step.outputs[0]

    @property
    def is_copy(self) -> bool:
        return self.step.type == "BroadcastTo"

    @property
    def has_integers(self) -> bool:
        """Then it may belong on the host, unless all that it feeds is in the kernel."""
        on_integers = any(operand.value.dtype in _INTEGERS for operand in self.operands)
        return on_integers and self.result.dtype not in FLOATS


def is_elementwise(op: str) -> bool:
    return op == "AddN" or op.removeprefix(sources.OP_PREFIX) in EXPRESSIONS


def may_fuse(op: str) -> bool:
    return is_elementwise(op) or "Bias" in op or op.startswith(("ResourceApply", "Select"))


def find(graph: Graph, left_out: Collection[str] = ()) -> dict[Step, Operation]:
    finder = _Finder()
    for step in graph.steps:
        if step.type not in left_out:
            finder.visit(step)
    return finder.found


class _Finder:
    def __init__(self) -> None:
        self.found: dict[Step, Operation] = {}
        self._behind: dict[Value, Operand] = {}  # What a view or a broadcast shows.
        self._constant: set[Value] = set()

    def visit(self, step: Step) -> None:
        if step.type == "Const" or (step.inputs and self._constant.issuperset(step.inputs)):
            is_computed = is_elementwise(step.type) or step.type in (*VIEWS, "Const")
            self._constant.update(step.outputs if is_computed else ())
            if is_computed:
                return  # Grappler folds it.
        if not step.on_gpu or len(step.outputs) != 1 or not step.inputs:
            return
        result, first = step.outputs[0], step.inputs[0]
        if result.shape is None or first.shape is None or 0 in result.shape:
            return
        if (
            step.type in VIEWS
            and not step.after
            and squeezed(first.shape) == squeezed(result.shape)
        ):
            self._behind[result] = self._seen(first)
            return
        operation = self._sum(step) or self._elementwise(step, result.shape)
        if operation is not None and _fits(operation):
            self.found[step] = operation
            if operation.is_copy and not step.after:
                self._behind[result] = operation.operands[0]

    def _seen(self, value: Value) -> Operand:
        return self._behind.get(value) or Operand(value, (True,) * len(squeezed(value.shape or ())))

    def _operand(self, value: Value, shape: Shape | None, whole: Shape) -> Operand | None:
        if shape is None or folding.broadcast([shape, whole]) != whole:
            return None
        seen = self._seen(value)
        inner = iter(seen.axes)
        padded = zip((1,) * (len(whole) - len(shape)) + shape, whole)
        return Operand(seen.value, tuple(own != 1 and next(inner) for own, n in padded if n != 1))

    def _elementwise(self, step: Step, whole: Shape) -> Operation | None:
        op, values = step.type.removeprefix(sources.OP_PREFIX), step.inputs
        values = values[:1] if op == "BroadcastTo" else values
        shapes = [value.shape for value in values]
        if op.startswith("Bias") and len(values) == 2:
            is_first = op != "BiasAddV1" and _has_channels_first(step)
            shapes[1] = shapes[1] and (*shapes[1], *(1,) * (len(whole) - 2) * is_first)
        expression = _expression(op, step, whole)
        operands = [self._operand(value, shape, whole) for value, shape in zip(values, shapes)]
        if expression is None or None in operands:
            return None
        given, dims = list(filter(None, operands)), squeezed(whole)
        if "::apply" in expression:
            slope = np.float32(step.attr("alpha") if "Leaky" in op else 0)
            given.append(Operand(Value("", tf.float32, (), known=np.array(slope)), ()))
        spread = sum(
            value.step is not None and value.step.type == "BroadcastTo" for value in values
        )
        return Operation(step, expression, given, dims, dims, launches=1 + spread)

    def _sum(self, step: Step) -> Operation | None:
        if step.type not in (*folding.SUMS, "L2Loss"):
            return None
        values, shape = step.inputs[0], step.inputs[0].shape or ()
        axes = set(range(len(shape))) if step.type == "L2Loss" else folding.summed_axes(step)
        if axes is None or values.dtype not in FLOATS:
            return None
        is_summed = [axis in axes for axis, size in enumerate(shape) if size != 1]
        space, kept = squeezed(shape), is_summed.count(False)
        row = [size for size in space[kept:] if isinstance(size, int)]
        if is_summed != sorted(is_summed) or not row or len(row) < len(space) - kept:
            return None
        length = math.prod(row)
        if not 0 < length <= _LONGEST_ROW or (
            length < _SHORTEST_ROW and _least_count(space) > _LONGEST_ROW
        ):
            return None
        term, total = {
            "Sum": ("{0}", "{0}"),
            "Mean": ("{0}", "{0} / float(columns)"),
            "L2Loss": ("{0} * {0}", "0.5f * {0}"),
        }[step.type]
        return Operation(step, term, [self._seen(values)], space, space[:kept], total)


def _expression(op: str, step: Step, whole: Shape) -> str | None:
    if op == "AddN":
        return " + ".join(f"{{{index}}}" for index in range(len(step.inputs)))
    if op == "BroadcastTo":
        return "{0}"
    if op == "Select":  # A vector picks rows there.
        return EXPRESSIONS["SelectV2"] if step.inputs[0].shape in ((), whole) else None
    if op in ("BiasAdd", "BiasAddV1"):
        return EXPRESSIONS["Add"]
    if op.startswith("Bias") and op[4:] in sources.activations():
        return EXPRESSIONS[op[4:]].format("rounded<{format}>({0} + {1})", "{2}")
    if op == "Pow" and (power := step.inputs[1]).is_literal and power.shape == ():
        products = {2.0: "{0} * {0}", 3.0: "{0} * {0} * {0}"}
        return products.get(float(np.asarray(power.known)), EXPRESSIONS[op])
    return None if op == "Cast" and step.attr("Truncate") else EXPRESSIONS.get(op)


def _has_channels_first(step: Step) -> bool:
    if step.type == "BiasAdd":
        return step.attr("data_format") == "NCHW"
    return step.type.startswith(sources.OP_PREFIX) and step.attr("channels_first")


def _fits(operation: Operation) -> bool:
    given = {operand.value.dtype for operand in operation.operands}
    result, op = operation.result.dtype, operation.step.type
    if not {*given, result} <= {*FLOATS, *_INTEGERS, tf.bool}:
        return False
    if result in _INTEGERS and not (result == tf.int64 and given <= {*_INTEGERS}):
        return False
    if not given.isdisjoint(_INTEGERS) and op not in _FOR_INTEGERS:
        return False
    return len(operation.operands) <= 8 and _least_count(operation.space) <= MOST_ELEMENTS


def _least_count(shape: Shape) -> int:
    return math.prod(size for size in shape if isinstance(size, int))
