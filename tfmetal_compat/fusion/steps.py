"""A function as the compiler holds it: steps in an order that runs, joined by their values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfmetal_compat.graph import op_defs, ordering
from tfmetal_compat.graph.functions import FunctionDef, NodeDef
from tfmetal_compat.graph.shapes import Shape
from tfmetal_compat.graph.site import Site
from tfmetal_compat.runtime.splicing import NODE_MARK

FLOATS = (tf.float32, tf.float16, tf.bfloat16)


@dataclass(eq=False)
class Value:
    reference: str
    dtype: tf.DType
    shape: Shape | None
    step: Step | None = None  # None for an argument.
    known: np.ndarray | None = None  # Of a small tensor. It may hold the names of sizes.

    @property
    def is_literal(self) -> bool:
        return self.known is not None and self.known.dtype != object


class Step(op_defs.BaseOp):
    eager = False

    def __init__(self, node: NodeDef, site: Site, inputs: Sequence[Value]) -> None:
        super().__init__(node.op, site.at(node.device))
        self.node = node  # Its own list of inputs is not kept up to date.
        self.inputs = list(inputs)
        self.outputs: list[Value] = []
        self.after: list[Step] = []  # Its control inputs.
        self.successor: Step | None = None  # The step that has taken over its work.

    def _given(self, name: str, unpack: op_defs.Unpack) -> object:
        return unpack(self.node.attr[name]) if name in self.node.attr else None

    def sources(self) -> list[Step]:
        producers = [value.step for value in self.inputs if value.step is not None]
        return producers + self.waits_for()

    def waits_for(self) -> list[Step]:
        return list(dict.fromkeys(step.successor or step for step in self.after))


class Graph:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.steps: list[Step] = []
        self.results: dict[str, Value] = {}
        self.effects: list[Step] = []  # These must run, whether or not a result needs them.
        # For each size that is known only at run time, the first tensor that has it, and the axis.
        self.definers: dict[str, tuple[Value, int]] = {}
        self._constants: dict[object, Value] = {}
        self._vectors: dict[Shape, Value] = {}
        self._count = 0

    def new_step(
        self, op: str, inputs: Sequence[Value], beside: Step | None = None, **attrs: object
    ) -> Step:
        """One that is not in the graph yet. An error in it is traced to the step `beside`."""
        self._count += 1
        name = f"{beside.node.name if beside else 'fusion'}{NODE_MARK}{op}_{self._count}"
        node = NodeDef(name=name, op=op, device=beside.node.device if beside else "")
        op_defs.set_attrs(node, attrs)
        return Step(node, self.site, inputs)

    def give_output(self, step: Step, dtype: tf.DType, shape: Shape | None) -> Value:
        argument = op_defs.first_output(step.type)
        reference = f"{step.node.name}:{argument}:{len(step.outputs)}"
        step.outputs.append(Value(reference, dtype, shape, step))
        return step.outputs[-1]

    def add(self, step: Step, dtype: tf.DType, shape: Shape | None) -> Value:
        self.steps.append(step)
        return self.give_output(step, dtype, shape)

    def constant(self, content: object, dtype: tf.DType) -> Value:
        array = np.asarray(content).astype(dtype.as_numpy_dtype)
        key = dtype, array.shape, array.tobytes()
        if key not in self._constants:
            step = self.new_step("Const", [], dtype=dtype, value=tf.make_tensor_proto(array, dtype))
            self._constants[key] = self.add(step, dtype, array.shape)
            self._constants[key].known = array
        return self._constants[key]

    def define_sizes(self, value: Value) -> None:
        for axis, size in enumerate(value.shape or ()):
            if isinstance(size, str):
                self.definers.setdefault(size, (value, axis))

    def knows(self, shape: Shape | None) -> bool:
        return shape is not None and all(isinstance(s, int) or s in self.definers for s in shape)

    def vector(self, shape: Shape) -> Value:
        """These sizes as a tensor, which depends on nothing but their definers."""
        if is_static(shape):
            return self.constant(shape, tf.int32)
        if shape not in self._vectors:
            self._vectors[shape] = self.add(self._measure(shape), tf.int32, (len(shape),))
            self._vectors[shape].known = np.array(shape, object)
        return self._vectors[shape]

    def _measure(self, shape: Shape) -> Step:
        definer, axis = next(self.definers[size] for size in shape if isinstance(size, str))
        whole = self.new_step("Shape", [definer], T=definer.dtype, out_type=tf.int32)
        if definer.shape == shape:
            return whole
        if len(shape) == 1:
            sizes = self.add(whole, tf.int32, (len(definer.shape or ()),))
            inputs = [sizes, self.vector((axis,)), self.vector((1,))]
            return self.new_step("Slice", inputs, T=tf.int32, Index=tf.int32)
        inputs = [*(self.vector((size,)) for size in shape), self.constant(0, tf.int32)]
        return self.new_step("ConcatV2", inputs, T=tf.int32, N=len(shape), Tidx=tf.int32)

    def write_into(self, definition: FunctionDef) -> None:
        """Replaces its body by the steps that the results and the effects need."""
        effects = list(dict.fromkeys(step.successor or step for step in self.effects))
        writes = dict.fromkeys(s for s in effects if s.type == "AssignVariableOp" and s.on_gpu)
        if len(writes) > 1:  # A caller on another device then waits for one signal, not for each.
            effects = [step for step in effects if step not in writes]
            effects.append(self.new_step("NoOp", []))
            effects[-1].after = list(writes)
        roots = [value.step for value in self.results.values() if value.step is not None]
        live = list(ordering.in_order([*roots, *effects], Step.sources))
        names = {f"loc:@{step.node.name}".encode() for step in live}
        gone = {f"loc:@{node.name}".encode() for node in definition.node_def} - names
        for step in live:
            waits = [f"^{other.node.name}" for other in step.waits_for()]
            step.node.input[:] = [*(value.reference for value in step.inputs), *waits]
            if "_class" in step.node.attr:
                groups = step.node.attr["_class"].list.s
                groups[:] = [group for group in groups if group not in gone]
        old = len(definition.node_def)
        definition.node_def.extend(step.node for step in live)
        del definition.node_def[:old]
        for name, value in self.results.items():
            definition.ret[name] = value.reference
        definition.ClearField("control_ret")
        definition.signature.control_output[:] = [step.node.name for step in effects]
        definition.control_ret.update({step.node.name: step.node.name for step in effects})


def is_static(shape: Iterable[object]) -> bool:
    return all(isinstance(size, int) for size in shape)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
