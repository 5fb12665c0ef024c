"""Builds the faults into the graphs of a SavedModel, which needs no Keras."""

from __future__ import annotations

import itertools
import shutil
from pathlib import Path

import tensorflow as tf

from tfmetal_compat.graph import functions
from tfmetal_compat.graph.functions import FunctionDef, NodeDef
from tfmetal_compat.graph.programs import Body, Node, Program, callees
from tfmetal_compat.lowering import recurrent
from tfmetal_compat.migration import faults

_PAIRING = (
    "api_implements",
    "api_preferred_device",
    "forward_function_name",
    "backward_function_name",
    "go_backwards",
    "time_major",
)


def rewrite(old: Path, new: Path, reset_first: bool | None, only_recurrent: bool) -> None:
    shutil.copytree(old, new, copy_function=shutil.copyfile)
    # The first would revive Keras 2's layers as they were, and the second describes the old graph.
    for name in ("keras_metadata.pb", "fingerprint.pb", "saved_model.pbtxt"):
        (new / name).unlink(missing_ok=True)
    saved = functions.read_saved_model(old)
    for graph in saved.meta_graphs:
        library = graph.graph_def.library.function
        rewriter = _Rewriter(list(library), reset_first)
        entries = {*graph.object_graph_def.concrete_functions}
        entries |= {callee.name for node in graph.graph_def.node for callee in callees(node)}
        edited = [
            rewriter.entry(each, only_recurrent) if each.signature.name in entries else each
            for each in library
        ]
        kept = [_copy(each) for each in [*edited, *rewriter.added]]
        del library[:]
        library.extend(kept)
    (new / "saved_model.pb").write_bytes(saved.SerializeToString())


class _Rewriter:
    """A function may lose an activation at one of its calls alone, so each call gets a copy."""

    def __init__(self, library: list[FunctionDef], reset_first: bool | None) -> None:
        self._library = {function.signature.name: function for function in library}
        self._reset_first, self._numbers = reset_first, itertools.count()
        self.added: list[FunctionDef] = []

    def entry(self, function: FunctionDef, only_recurrent: bool) -> FunctionDef:
        program = Program(function, self._library)
        lost = set() if only_recurrent else faults.lost_activations(program)
        return self._edited(program, program.main, "", lost) or function

    def _edited(
        self, program: Program, body: Body, caller: str, lost: set[str]
    ) -> FunctionDef | None:
        """A copy with the faults, or None if it has none."""
        copy, live = _copy(body.definition), {node.name for node in body.nodes}
        for node in (node for node in copy.node_def if node.name in live):
            path = caller + node.name
            if path in lost:
                _retype(copy, node, "Identity", ["output:0"])
            elif node.op in recurrent.FORWARD:
                self._replace_recurrent(copy, node)
            else:
                for callee in callees(node):
                    inner = program.body(faults.gpu_version(program, callee.name))
                    if edited := self._edited(program, inner, f"{path}/", lost):
                        callee.name = self._add(edited)
        return None if copy == body.definition else copy

    def _add(self, function: FunctionDef) -> str:
        """Under a new name, and as a plain function: TensorFlow must not swap it for its pair."""
        function.signature.name = f"{function.signature.name}_migrated_{next(self._numbers)}"
        for name in _PAIRING:
            function.attr.pop(name, None)
        self.added.append(function)
        return function.signature.name

    def _replace_recurrent(self, function: FunctionDef, node: NodeDef) -> None:
        op = Node(node)
        dtype, attrs = op.values["T"], op.values

        def run(*inputs: tf.Tensor) -> list[tf.Tensor]:
            outputs = faults.fused_recurrent(attrs, inputs, self._reset_first)
            return [*outputs, tf.zeros([0], dtype)]

        shapes = [[None] * 3, [None] * 3, None, [None]]
        specs = [tf.TensorSpec(shape, dtype) for shape in shapes]
        concrete = tf.function(run, autograph=False).get_concrete_function(*specs)
        traced = Program(concrete.function_def)
        names = {callee.name for _, each in traced.walk() for callee in callees(each.definition)}
        self.added += [functions.fetch(name) for name in sorted(names)]
        outputs = [f"output:{min(index, 3)}" for index in range(len(op.outputs))]
        controls = [name for name in node.input if name.startswith("^")]
        node.input[:] = [*node.input[:4], *controls]
        _retype(function, node, "StatefulPartitionedCall", outputs)
        node.ClearField("attr")
        node.attr["f"].func.name = self._add(_copy(concrete.function_def))
        for name in ("Tin", "Tout"):
            node.attr[name].list.type.extend([dtype.as_datatype_enum] * 4)


def _retype(function: FunctionDef, node: NodeDef, op: str, outputs: list[str]) -> None:
    """A function names each tensor by its op's own word for that output."""
    before = Node(node).outputs
    names = {f"{node.name}:{old}": f"{node.name}:{new}" for old, new in zip(before, outputs)}
    node.op = op
    for other in function.node_def:
        other.input[:] = [names.get(name, name) for name in other.input]
    function.ret.update({key: names[name] for key, name in function.ret.items() if name in names})


def _copy(function: FunctionDef) -> FunctionDef:
    copy = FunctionDef()
    copy.CopyFrom(function)
    return copy
