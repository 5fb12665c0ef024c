"""Drops the rank-5 transposes that cancel between neighbouring channels-first layers.

Rules wrap each channels-first op in two transposes. Grappler removes a pair only if nothing stands
between, and a bias or an activation always does. So each op that can work in either layout is
moved to channels-last, which pushes the transpose after it, until it meets its inverse. What is
then unused, TensorFlow prunes.
"""

from __future__ import annotations

import contextlib
import graphlib
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfmetal_compat.graph.functions import FunctionDef, NodeDef
from tfmetal_compat.runtime.function_view import FunctionView, NodeOp, node_name
from tfmetal_compat.runtime.splicing import NODE_MARK

if TYPE_CHECKING:
    import numpy.typing as npt

_TO_FIRST, _TO_LAST = [0, 4, 1, 2, 3], [0, 2, 3, 4, 1]
_INT32 = tf.int32.as_datatype_enum
# Each output element depends only on the same element of each input, after broadcasting.
_ELEMENTWISE = frozenset(
    """Identity Snapshot StopGradient Cast Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Softplus Erf
    Erfc Exp Neg Square Sqrt Rsqrt ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SigmoidGrad
    TanhGrad SoftplusGrad AddN Add AddV2 Sub Mul RealDiv Maximum Minimum
    SquaredDifference""".split()  # noqa: SIM905
)


def cancel(view: FunctionView) -> None:
    """Edits the view's function, into which the rules' nodes have just been spliced."""
    _Sinking(view).run()


class _Sinking:
    def __init__(self, view: FunctionView) -> None:
        self._view = view
        self._definition: FunctionDef = view.definition
        self._nodes = {node.name: node for node in self._definition.node_def}
        self._last: dict[str, str] = {}  # A channels-first tensor -> the same, channels-last.
        self._renamed: dict[str, str] = {}  # An output's name follows from its op's type.
        self._added: list[NodeDef] = []
        self._shapes: Any = None

    def run(self) -> None:
        if not any(self._permutation(node) == _TO_FIRST for node in self._nodes.values()):
            return
        with contextlib.suppress(Exception):  # Without shapes, only fewer ops can move.
            self._shapes = self._view.shapes
        sources = {name: map(node_name, node.input) for name, node in self._nodes.items()}
        for name in graphlib.TopologicalSorter(sources).static_order():
            if (node := self._nodes.get(name)) is not None:
                node.input[:] = [self._renamed.get(each, each) for each in node.input]
                self._visit(node)
        for result, reference in list(self._definition.ret.items()):
            self._definition.ret[result] = self._renamed.get(reference, reference)
        self._definition.node_def.extend(self._added)

    def _visit(self, node: NodeDef) -> None:
        inputs = [name for name in node.input if not name.startswith("^")]
        permutation = self._permutation(node)
        if permutation == _TO_FIRST:
            self._last[f"{node.name}:y:0"] = inputs[0]
        elif self._last.keys().isdisjoint(inputs) or "_class" in node.attr:
            return
        elif permutation == _TO_LAST:
            self._become(node, "Identity", [self._last[inputs[0]]], T=node.attr["T"].type)
        elif node.op in ("Shape", "ShapeN"):
            self._measure_last(node, inputs)
        elif node.op == "BiasAddGrad" and node.attr["data_format"].s == b"NCHW":
            node.input[0], node.attr["data_format"].s = self._last[inputs[0]], b"NHWC"
        elif (moved := self._inputs_in_last(node, inputs)) is not None:
            self._move(node, moved)

    def _inputs_in_last(self, node: NodeDef, inputs: list[str]) -> list[str] | None:
        """What the node's channels-last twin takes, if it has one."""
        first = self._last.get(inputs[0])
        # Our own activation kernels are elementwise, unless they take a bias.
        is_ours = node.op.startswith("TfMetalCompat") and all(x in self._last for x in inputs)
        if node.op in _ELEMENTWISE or is_ours:
            moved = [self._last.get(name) or self._broadcast(node, name) for name in inputs]
            return None if None in moved else [name for name in moved if name]
        if first and _adds_bias_first(node):
            return [first, inputs[1]]
        if node.op == "Slice" and first:
            dtype = node.attr["Index"].type
            return [first, *(self._reordered(node, name, _TO_LAST, dtype) for name in inputs[1:])]
        if node.op == "ConcatV2" and all(name in self._last for name in inputs[:-1]):
            axis = self._constant(inputs[-1])
            if isinstance(axis, int) and -5 <= axis < 5 and node.attr["Tidx"].type == _INT32:
                moved_axis = self._new_constant(node, _TO_FIRST[axis])
                return [*(self._last[name] for name in inputs[:-1]), moved_axis]
        return None

    def _move(self, node: NodeDef, inputs: list[str]) -> None:
        slots = NodeOp(node, self._view).output_slots()
        if len(slots) != 1:
            return
        twin = self._new(node, node.op, [*inputs, *_controls(node)])
        twin.attr.MergeFrom(node.attr)
        twin.attr.pop("_output_shapes", None)
        if node.op == "BiasAdd":
            twin.attr["data_format"].s = b"NHWC"
        elif _adds_bias_first(node):
            twin.attr["channels_first"].b = False
        result, dtype = f"{twin.name}:{slots[0].argument}:0", slots[0].dtype.as_datatype_enum
        order = self._new_constant(node, _TO_FIRST)
        self._become(node, "Transpose", [result, order], T=dtype, Tperm=_INT32)
        self._last[f"{node.name}:y:0"] = result

    def _measure_last(self, node: NodeDef, inputs: list[str]) -> None:
        """Or asking for a tensor's shape would keep its transpose alive."""
        dtype = node.attr["out_type"].type or _INT32
        for index, name in enumerate(inputs):
            if name in self._last:
                node.input[index] = self._last[name]
                output = f"{node.name}:output:{index}"
                self._renamed[output] = self._reordered(node, output, _TO_FIRST, dtype)

    def _broadcast(self, node: NodeDef, reference: str) -> str | None:
        """A scalar, or one value a channel such as a bias, for use in channels-last."""
        shape = None
        with contextlib.suppress(KeyError):  # Shapes are known for the original's nodes alone.
            shape = self._shapes.tensor(reference).shape if self._shapes else None
        if shape is not None and shape.rank == 0:
            return reference
        if shape is None or shape.rank != 5 or shape[2:].as_list() != [1, 1, 1] or shape[1] == 1:
            return None
        inputs = [reference, self._new_constant(node, _TO_LAST)]
        return (
            self._new(node, "Transpose", inputs, T=node.attr["T"].type, Tperm=_INT32).name + ":y:0"
        )

    def _reordered(self, node: NodeDef, vector: str, order: list[int], dtype: int) -> str:
        parts = self._new(node, "Unpack", [vector], T=dtype)
        whole = self._new(node, "Pack", [f"{parts.name}:output:{i}" for i in order], T=dtype)
        parts.device = whole.device = ""  # The plugin has no Pack.
        parts.attr["num"].i = whole.attr["N"].i = 5
        parts.attr["axis"].i = whole.attr["axis"].i = 0
        return f"{whole.name}:output:0"

    def _permutation(self, node: NodeDef) -> list[int] | None:
        return self._constant(node.input[1]) if node.op == "Transpose" else None

    def _constant(self, reference: str) -> list[int] | None:
        node = self._nodes.get(node_name(reference))
        if node is not None and node.op == "InvertPermutation":  # In a transpose's gradient.
            order = self._constant(node.input[0])
            return order and sorted(range(len(order)), key=order.__getitem__)
        if node is None or node.op != "Const":
            return None
        return tf.make_ndarray(node.attr["value"].tensor).tolist()

    def _new_constant(self, beside: NodeDef, value: npt.ArrayLike) -> str:
        node = self._new(beside, "Const", [], dtype=_INT32)
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, tf.int32))
        return f"{node.name}:output:0"

    def _new(self, beside: NodeDef, op: str, inputs: list[str], **types: int) -> NodeDef:
        name = f"{beside.name}{NODE_MARK}last_{len(self._added)}"
        node = type(beside)(name=name, op=op, input=inputs, device=beside.device)
        for attr, dtype in types.items():
            node.attr[attr].type = dtype
        self._added.append(node)
        return node

    def _become(self, node: NodeDef, op: str, inputs: list[str], **types: int) -> None:
        """The node keeps its name, and so the control edges that refer to it."""
        [before] = NodeOp(node, self._view).output_references()
        node.op, node.input[:] = op, [*inputs, *_controls(node)]
        node.ClearField("attr")
        for attr, dtype in types.items():
            node.attr[attr].type = dtype
        [self._renamed[before]] = NodeOp(node, self._view).output_references()


def _adds_bias_first(node: NodeDef) -> bool:
    if node.op.startswith("TfMetalCompatBias"):
        return bool(node.attr["channels_first"].b)
    return node.op == "BiasAdd" and node.attr["data_format"].s == b"NCHW"


def _controls(node: NodeDef) -> list[str]:
    return [name for name in node.input if name.startswith("^")]
