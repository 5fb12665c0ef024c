"""Puts templates in the place of nodes, in time linear in the function's size."""

from __future__ import annotations

from collections.abc import Sequence

from tfmetal_compat.graph import devices, op_defs
from tfmetal_compat.graph.functions import FunctionDef, NodeDef
from tfmetal_compat.runtime.function_view import FunctionView, NodeOp, node_name

# New nodes are named "original/tfmetal_compat/inner", so errors can be traced to the original.
NODE_MARK = "/tfmetal_compat/"


class Replacement:
    def __init__(
        self, op: NodeOp, inputs: Sequence[tuple[NodeOp, int]], template: FunctionDef
    ) -> None:
        self.op = op
        self._inputs = inputs
        self._template = template
        self._view = FunctionView(template, op.site, ())
        self._arguments = [argument.name for argument in template.signature.input_arg]
        self._dropped: set[str] = set()
        results = [template.ret[result.name] for result in template.signature.output_arg]
        self._results = [self._skip_identity(result) for result in results]
        # Control edges and colocations refer to the original's name, so one node keeps it.
        sole = len(self._results) == 1 and not template.control_ret
        self._heir = node_name(self._results[0]) if sole else None

    def new_references(self) -> dict[str, str]:
        return dict(zip(self.op.output_references(), map(self._renamed, self._results)))

    def nodes(self) -> list[NodeDef]:
        """Call it once the original's inputs have their final names."""
        given = {
            argument: owner.node.input[index]
            for argument, (owner, index) in zip(self._arguments, self._inputs)
        }
        owners = dict.fromkeys([self.op, *(owner for owner, _ in self._inputs)])
        waits_for = [name for owner in owners for name in owner.node.input if name.startswith("^")]
        made = []
        for source in self._template.node_def:
            if source.name in self._dropped:
                continue
            node = type(source)()
            node.CopyFrom(source)  # Merging the attributes' map alone aborts protobuf 3.19.
            node.name, node.device = self._renamed(source.name), self._device(source)
            if "_class" in node.attr:
                groups = node.attr["_class"].list.s
                groups[:] = [b"loc:@" + self._group(group[5:].decode(), given) for group in groups]
            node.input[:] = [self._input(name, given) for name in source.input]
            if not source.input or any(name in given for name in source.input):
                node.input.extend(waits_for)
            made.append(node)
        if self._heir is None:
            ends = [*self._results, *self._template.control_ret.values()]
            after = dict.fromkeys("^" + self._renamed(node_name(end)) for end in ends)
            original = self.op.node
            made.append(type(original)(name=original.name, op="NoOp", input=[*after, *waits_for]))
        return made

    def _skip_identity(self, result: str) -> str:
        """Passes over the Identity that tracing puts on each result."""
        node = self._view.nodes[node_name(result)]
        if node.op != "Identity" or len(node.input) > 1 or node.input[0] in self._arguments:
            return result
        self._dropped.add(node.name)
        return node.input[0]

    def _renamed(self, reference: str) -> str:
        name, colon, rest = reference.partition(":")
        inner = "" if name == self._heir else NODE_MARK + name
        return self.op.node.name + inner + colon + rest

    def _input(self, reference: str, given: dict[str, str]) -> str:
        if reference.startswith("^"):
            return "^" + node_name(self._input(reference[1:], given))
        return given.get(reference) or self._renamed(reference)

    def _group(self, name: str, given: dict[str, str]) -> bytes:
        return node_name(self._input(name, given)).encode()

    def _device(self, source: NodeDef) -> str:
        outer = self.op.node.device
        if outer and not source.device and _needs_cpu(source, self._view):
            return devices.merged(outer, "/device:CPU:0")  # Soft placement may be off.
        return devices.merged(outer, source.device)


def _needs_cpu(node: NodeDef, view: FunctionView) -> bool:
    return op_defs.find(node.op) is not None and not NodeOp(node, view).has_kernel("GPU")


def splice(definition: FunctionDef, replacements: Sequence[Replacement]) -> None:
    """An absorbed producer stays, unused, and TensorFlow prunes it."""
    renamed: dict[str, str] = {}
    for replacement in replacements:
        renamed.update(replacement.new_references())
    renamed = {old: new for old, new in renamed.items() if old != new}
    for node in definition.node_def if renamed else ():
        if not renamed.keys().isdisjoint(node.input):
            node.input[:] = [renamed.get(name, name) for name in node.input]
    for result, reference in list(definition.ret.items()):
        definition.ret[result] = renamed.get(reference, reference)
    for node, new_nodes in [(each.op.node, each.nodes()) for each in replacements]:
        node.CopyFrom(new_nodes.pop())
        definition.node_def.extend(new_nodes)
