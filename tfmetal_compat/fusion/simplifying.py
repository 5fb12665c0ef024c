"""Reads a function into a `Graph`, without the steps that only stand between others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfmetal_compat.fusion import effects, folding, operations
from tfmetal_compat.fusion.steps import FLOATS, Graph, Step, Value
from tfmetal_compat.graph import op_defs, ordering
from tfmetal_compat.graph.functions import NodeDef
from tfmetal_compat.graph.shapes import Dim, Shape
from tfmetal_compat.runtime.function_view import FunctionView, node_name

_PASS_ON = ("Identity", "IdentityN", "StopGradient", "PreventGradient")
_MAY_CHANGE_NOTHING = ("Reshape", "BroadcastTo", "Tile", *folding.SUMS)
_FILLS = {"ZerosLike": 0, "OnesLike": 1}
# With these, a node may run many times or never.
_DATAFLOW_CONTROL = {"Switch", "Merge", "Enter", "RefSwitch", "VariableV2", "TemporaryVariable"}
_FOLDED = (*FLOATS, tf.int32, tf.int64, tf.bool)


def read(view: FunctionView) -> Graph | None:
    """None for a function in TensorFlow 1's style, whose order of effects is not explicit."""
    nodes, definition = view.nodes, view.definition
    ends = [*map(node_name, definition.ret.values()), *definition.control_ret.values()]

    def needs(name: str) -> list[str]:
        return [other for other in map(node_name, nodes[name].input) if other in nodes]

    live = set(ordering.in_order((name for name in ends if name in nodes), needs))
    for name, node in nodes.items():
        is_loose = name not in live and node.op != "ReadVariableOp" and op_defs.is_stateful(node.op)
        if is_loose or node.op in _DATAFLOW_CONTROL:
            return None
    reader = _Reader(view)
    for name in ordering.in_order((name for name in nodes if name in live), needs):
        reader.read(nodes[name])
    return reader.finish()


class _Reader:
    def __init__(self, view: FunctionView) -> None:
        self._view, self._graph = view, Graph(view.site)
        self._shapes = view.shapes.symbolic()
        self._values: dict[str, Value] = {}
        self._stands_for: dict[str, list[Step]] = {}  # What a control edge on this name waits for.
        self._resolved: dict[Dim, Dim] = {}  # Sizes that TensorFlow could not tell, and we can.
        self._scalars: dict[object, Value] = {}
        self._results = set(map(node_name, view.definition.ret.values()))
        variables = {}
        for argument in view.definition.signature.input_arg:
            value = Value(argument.name, tf.as_dtype(argument.type), self._shape(argument.name))
            self._values[argument.name] = value
            self._graph.define_sizes(value)
            held = view.variables.get(argument.name)
            if held is not None and (shape := tf.TensorShape(held.shape)).is_fully_defined():
                on_gpu = not view.is_on_host(argument.name)
                variables[value] = effects.Variable(tf.as_dtype(held.dtype), tuple(shape), on_gpu)
        self._effects = effects.Effects(self._graph, variables, self._compute)
        self._has_weights_on_host = any(
            v.dtype in FLOATS and not v.on_gpu for v in variables.values()
        )

    def read(self, node: NodeDef) -> None:
        inputs = [self._values[name] for name in node.input if not name.startswith("^")]
        step = Step(node, self._graph.site, inputs)
        controls = (name[1:] for name in node.input if name.startswith("^"))
        step.after = [other for name in controls for other in self._stands_for.get(name, ())]
        if "_class" in node.attr and self._is_tied(node):
            step.on_gpu = False
        outputs = self._view.shapes.outputs[node.name]
        step.outputs = [
            Value(o.reference, o.dtype, self._shape(o.reference), step) for o in outputs
        ]
        is_ordered = self._effects.orders(step)
        found = self._effects.absorb(step) if is_ordered else self._simplified(step)
        if found is None:
            found = self._keep(step)
        self._values.update(zip((output.reference for output in outputs), found))
        producers = [step] if found is step.outputs else [value.step for value in found]
        waits = [other for other in producers if other is not None and other.type != "Const"]
        self._stands_for[node.name] = step.after if is_ordered else waits or step.after

    def finish(self) -> Graph:
        self._effects.finish()
        definition = self._view.definition
        self._graph.results = {name: self._values[ref] for name, ref in definition.ret.items()}
        for name in definition.control_ret.values():
            self._graph.effects += self._stands_for.get(name, ())
        return self._graph

    def _is_tied(self, node: NodeDef) -> bool:
        """Whether it must run beside something that may not be on the GPU."""
        names = (group.decode().removeprefix("loc:@") for group in node.attr["_class"].list.s)
        return self._has_weights_on_host or any(name in self._view.nodes for name in names)

    def _shape(self, reference: str) -> Shape | None:
        shape = self._shapes.get(reference)
        return shape and tuple(self._resolved.get(size, size) for size in shape)

    def _keep(self, step: Step) -> list[Value]:
        self._effects.note(step)
        self._graph.steps.append(step)
        for value in step.outputs:
            self._graph.define_sizes(value)
        return step.outputs

    def _compute(self, op: str, operands: list[Value], beside: Step) -> Value:
        dtype = operands[0].dtype
        step = self._graph.new_step(op, operands, beside, T=dtype)
        self._graph.give_output(step, dtype, None)
        return (self._simplified(step) or self._keep(step))[0]

    def _simplified(self, step: Step) -> list[Value] | None:
        """The values that take the place of its outputs, if any do."""
        if op_defs.find(step.type) is None or not step.outputs:
            return None
        self._take_over_edges_of_constants(step)
        self._refine_shape(step)
        if step.type == "Const":
            return self._constant(step)
        if step.after or step.node.name in self._results:
            return None
        known = folding.values_of(step)
        if known is not None and (folded := self._folded(step, known)):
            return folded
        if step.type in _PASS_ON and not step.on_cpu:
            return step.inputs
        if not step.on_gpu:
            return None
        return self._reshaped(step) or self._before_broadcast(step) or self._shared(step)

    def _take_over_edges_of_constants(self, step: Step) -> None:
        for index, value in enumerate(step.inputs):
            if value.step is not None and value.step.type == "Const" and value.is_literal:
                step.after += value.step.after
                step.inputs[index] = self._graph.constant(value.known, value.dtype)

    def _constant(self, step: Step) -> list[Value] | None:
        (value,) = step.outputs
        size = np.prod(np.array(value.shape)) if value.shape is not None else np.inf
        if value.dtype not in _FOLDED or size > folding.MOST_ELEMENTS:
            return None
        value.known = tf.make_ndarray(step.attr("value"))
        return None if step.after else [self._graph.constant(value.known, value.dtype)]

    def _refine_shape(self, step: Step) -> None:
        value = step.outputs[0]
        if operations.is_elementwise(step.type) or step.type in ("Identity", *_FILLS):
            shape = folding.broadcast([operand.shape for operand in step.inputs])
        else:
            shape = folding.shape_of(step)
        if shape is None or not self._graph.knows(shape):
            return
        for vague, size in zip(value.shape or (), shape):
            if isinstance(vague, str) and vague not in self._graph.definers:
                self._resolved[vague] = size
        value.shape = shape

    def _folded(self, step: Step, known: Sequence[np.ndarray]) -> list[Value] | None:
        found = []
        for value, array in zip(step.outputs, known):
            items = tuple(array.ravel().tolist())
            if array.dtype != object or not any(isinstance(item, str) for item in items):
                found.append(self._graph.constant(array, value.dtype))
            elif step.type in ("Shape", "ShapeN") and value.dtype == tf.int32:
                found.append(self._graph.vector(items))
            else:
                value.known = array
        return found if len(found) == len(step.outputs) else None

    def _reshaped(self, step: Step) -> list[Value] | None:
        """Gives each step that only spreads or reshapes values one form."""
        value = step.outputs[0]
        if step.type not in (*_MAY_CHANGE_NOTHING, *_FILLS, "Fill") or value.dtype not in FLOATS:
            return None
        source, shape = step.inputs[-1 if step.type == "Fill" else 0], value.shape
        if shape is None or not self._graph.knows(shape):
            return None
        if step.type in _MAY_CHANGE_NOTHING and source.shape == shape:
            return [source]
        if step.type in _FILLS:
            source = self._graph.constant(_FILLS[step.type], value.dtype)
        if step.type in folding.SUMS:
            return None
        if step.type == "Reshape":
            op, types = "Reshape", {"Tshape": tf.int32}
        elif folding.broadcast([source.shape, shape]) == shape:
            op, types = "BroadcastTo", {"Tidx": tf.int32}
        else:
            return None
        inputs = [source, self._graph.vector(shape)]
        plain = self._graph.new_step(op, inputs, step, T=value.dtype, **types)
        self._graph.give_output(plain, value.dtype, shape)
        return self._keep(plain)

    def _before_broadcast(self, step: Step) -> list[Value] | None:
        """The gradient of a mean spreads one value a row, and only then divides it."""
        value = step.outputs[0]
        if step.type not in ("Mul", "RealDiv") or not self._graph.knows(value.shape):
            return None
        sources = [
            each.step.inputs[0] if each.step and each.step.type == "BroadcastTo" else each
            for each in step.inputs
        ]
        shape = folding.broadcast([source.shape for source in sources])
        if sources == step.inputs or shape in (None, value.shape) or value.dtype not in FLOATS:
            return None
        inputs = [self._compute(step.type, sources, step), self._graph.vector(value.shape or ())]
        spread = self._graph.new_step("BroadcastTo", inputs, step, T=value.dtype, Tidx=tf.int32)
        self._graph.give_output(spread, value.dtype, value.shape)
        return self._keep(spread)

    def _shared(self, step: Step) -> list[Value] | None:
        """An optimizer works out its rate anew for each variable."""
        value = step.outputs[0]
        if value.shape != () or step.type not in operations.EXPRESSIONS or "Leaky" in step.type:
            return None
        first = self._scalars.setdefault((step.type, value.dtype, *step.inputs), value)
        return None if first is value else [first]
