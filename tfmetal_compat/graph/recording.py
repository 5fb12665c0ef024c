"""Which ops really ran where, and which kernels the device has.

A tensor's `.device` cannot tell: it says GPU even when the op inside a function ran on the CPU.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tensorflow.core.framework.graph_pb2 import GraphDef
    from tensorflow.core.framework.node_def_pb2 import NodeDef

# Ops that compute nothing: arguments, transfers, control flow and bookkeeping.
PLUMBING = frozenset(
    """_Arg _Retval _DeviceArg _DeviceRetval _Send _Recv _HostSend _HostRecv _EagerConst Const
    HostConst Identity IdentityN NoOp Placeholder PlaceholderWithDefault StopGradient
    PreventGradient PartitionedCall StatefulPartitionedCall If StatelessIf While StatelessWhile
    Case StatelessCase Switch _SwitchN Merge Enter Exit NextIteration LoopCond ControlTrigger
    VarHandleOp ReadVariableOp _ReadVariablesOp DestroyResourceOp DisableCopyOnRead VariableShape
    Shape ShapeN Size Rank BroadcastGradientArgs Assert""".split()  # noqa: SIM905
)
_NO_LAUNCH = frozenset({"AssignVariableOp", "Reshape", "ExpandDims", "Squeeze", "EnsureShape"})
_HOST_OUTPUT = frozenset({"Const", "HostConst", "Shape", "ShapeN", "Size", "Rank"})
_TYPE_ATTRIBUTES = ("T", "dtype", "Tparams", "SrcT")


class Node(NamedTuple):
    """A node of an optimized graph, or an eager op."""

    name: str  # A fused node usually keeps the name of the last node that it swallowed.
    op: str
    device: str  # "GPU" or "CPU".
    dtype: str  # Its main type attribute, or "".
    fused_ops: tuple[str, ...]
    inputs: tuple[str, ...]  # As the graph spells them: "name", "name:1" or "^name".


@dataclass
class Execution:
    nodes: list[Node] = field(default_factory=list)

    def ops_on(self, device: str) -> tuple[str, ...]:
        """The sorted types of the ops that computed something on "GPU" or on "CPU"."""
        return tuple(sorted({node.op for node in self.nodes if node.device == device} - PLUMBING))

    def launches(self) -> list[Node]:
        """The nodes that give the GPU work."""
        on_gpu = (node for node in self.nodes if node.device == "GPU")
        return [node for node in on_gpu if node.op not in PLUMBING | _NO_LAUNCH]

    def copies(self) -> Counter[str]:
        """How many tensors cross between the devices, by the op at the CPU's end."""
        by_name = {node.name: node for node in self.nodes}
        crossing = {}
        for node in self.nodes:
            for tensor in node.inputs:
                maker = by_name.get(tensor.partition(":")[0])
                if maker is None or maker.device == node.device:
                    continue
                ends = (maker, node) if maker.device == "CPU" else (node, maker)
                # TensorFlow keeps a GPU op's int32 tensors in host memory.
                if "int32" not in (maker.dtype, ends[0].dtype) and maker.op not in _HOST_OUTPUT:
                    crossing[tensor] = ends[0].op
        return Counter(crossing.values())


_open: list[Execution] = []  # The recordings in progress, outermost first.


@contextlib.contextmanager
def record(fresh: bool = False) -> Iterator[Execution]:
    """Collects the nodes that the block runs. They are there once it ends, even by an error.

    TensorFlow reports a function or an eager op only when it first prepares it. `fresh` makes it
    prepare each again, which also restarts seeded random ops. What an inner block runs is hidden
    from the outer one.
    """
    from tensorflow.python.eager import context

    context.ensure_initialized()
    if fresh:
        context.pywrap_tfe.TFE_ContextClearCaches(context.context()._handle)
    context.enable_run_metadata()
    _collect()
    execution = Execution()
    _open.append(execution)
    try:
        yield execution
    finally:
        _collect()
        _open[:] = [other for other in _open if other is not execution]
        if not _open:
            context.disable_run_metadata()


def _collect() -> None:
    """Gives what TensorFlow has prepared since the last call to the innermost recording."""
    from tensorflow.python.eager import context

    metadata = context.export_run_metadata()
    for function in metadata.function_graphs if _open else ():
        _open[-1].nodes += _nodes(function.post_optimization_graph)


def registered_kernels(device_type: str = "GPU") -> dict[str, frozenset[str] | None]:
    """Each op with a kernel for this very device type, and its dtypes; None stands for any.

    TensorFlow's own kernels for every device, such as Reshape's, are listed under "DEFAULT".
    """
    from tensorflow.python.framework import kernels

    found: dict[str, frozenset[str] | None] = {}
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.device_type == device_type and not kernel.label:
            allowed = {limit.name: limit.allowed_values.list.type for limit in kernel.constraint}
            main = next((allowed[name] for name in _TYPE_ATTRIBUTES if name in allowed), None)
            before = found.get(kernel.op, frozenset())
            if main is None or before is None:
                found[kernel.op] = None
            else:
                found[kernel.op] = before.union(map(_dtype_name, main))
    return found


def _nodes(graph: GraphDef) -> list[Node]:
    found = [_node(node, node.device) for node in graph.node]
    # A function that was not inlined, such as a loop's body, runs where its caller does.
    bodies = {function.signature.name: function for function in graph.library.function}
    callers = [(node, node.device) for node in graph.node] if bodies else []
    while callers:
        caller, device = callers.pop()
        for name in _callees(caller):
            for node in bodies.pop(name).node_def if name in bodies else ():
                found.append(_node(node, node.device or device))
                callers.append((node, node.device or device))
    return found


def _callees(node: NodeDef) -> list[str]:
    functions = [f for value in node.attr.values() for f in (value.func, *value.list.func)]
    return [node.op, *(function.name for function in functions if function.name)]


def _node(node: NodeDef, device: str) -> Node:
    attrs = node.attr
    dtype = next((_dtype_name(attrs[key].type) for key in _TYPE_ATTRIBUTES if key in attrs), "")
    fused = tuple(op.decode() for op in attrs["fused_ops"].list.s) if "fused_ops" in attrs else ()
    side = "GPU" if "GPU:" in device else "CPU"
    return Node(node.name, node.op, side, dtype, fused, tuple(node.input))


def _dtype_name(number: int) -> str:
    from tensorflow.python.framework import dtypes

    try:
        return dtypes.as_dtype(number).name
    except TypeError:  # A list of types, or a type that Python does not know.
        return ""
