"""A traced function as plain nodes, which can be run one at a time or in any grouping."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import tensorflow as tf

from tfmetal_compat.graph import functions, op_defs, ordering
from tfmetal_compat.graph.functions import FunctionDef, NodeDef
from tfmetal_compat.graph.site import Site

Ref = tuple[str, int]  # A node's name and one of its outputs; an argument has output 0 alone.
_ANYWHERE = Site(has_gpu=True, on_cpu=False)


class Node(op_defs.BaseOp):
    """One op of a function."""

    eager = False

    def __init__(self, definition: NodeDef) -> None:
        super().__init__(definition.op, _ANYWHERE)
        self.definition = definition
        self.name: str = definition.name
        self.signature: Any = op_defs.find(self.type)
        self.inputs: list[Ref] = []

    @classmethod
    def of(cls, op: str, attrs: Mapping[object, object]) -> Node:
        """From the attributes of an eager call."""
        definition = NodeDef(name=op, op=op)
        known = op_defs.attribute_names(op)
        given = {str(name): value for name, value in attrs.items() if value is not None}
        op_defs.set_attrs(definition, {name: given[name] for name in known if name in given})
        return cls(definition)

    @classmethod
    def constant(cls, value: tf.Tensor) -> Node:
        definition = tf.compat.v1.NodeDef(name="constant", op="Const")
        definition.attr["dtype"].type = value.dtype.as_datatype_enum
        definition.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value.numpy(), value.dtype))
        return cls(definition)

    @cached_property
    def outputs(self) -> list[str]:
        """How a function spells each output after the node's name, such as "product:0"."""
        return [f"{slot.argument}:{slot.position}" for slot in self.output_slots()]

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every attribute, inferred or not. A function is given by its name."""
        return {attr.name: _by_name(self.attr(attr.name)) for attr in self.signature.attr}

    @cached_property
    def key(self) -> str:
        """Equal for nodes that compute the same from the same inputs."""
        return f"{self.type}{self.values}"

    @property
    def wants_xla(self) -> bool:
        return bool(self._given("_XlaMustCompile", lambda proto: proto.b))

    def _given(self, name: str, unpack: Callable[[Any], Any]) -> Any:
        attrs = self.definition.attr
        return unpack(attrs[name]) if name in attrs else None


class Body:
    """The nodes of one function that its results and side effects need, in an order that runs."""

    def __init__(self, definition: FunctionDef) -> None:
        self.definition = definition
        self.name: str = definition.signature.name
        self.arguments = [argument.name for argument in definition.signature.input_arg]
        self._nodes = {node.name: Node(node) for node in definition.node_def}
        for node in self._nodes.values():
            node.inputs = [self._ref(text) for text in node.definition.input if text[0] != "^"]
        outputs = definition.signature.output_arg
        self.results = [self._ref(definition.ret[output.name]) for output in outputs]
        wanted = {name for name, _ in self.results} | set(definition.control_ret.values())
        self.nodes = list(self._in_order([name for name in self._nodes if name in wanted]))
        self.uses = Counter([*self.results, *(ref for node in self.nodes for ref in node.inputs)])

    def attr(self, name: str) -> str:
        attrs = self.definition.attr
        return attrs[name].s.decode() if name in attrs else ""

    def _ref(self, text: str) -> Ref:
        name, _, output = text.partition(":")
        return (name, self._nodes[name].outputs.index(output)) if output else (name, 0)

    def _in_order(self, wanted: list[str]) -> Iterator[Node]:
        """As near to the order of tracing as the edges allow, which is the order of the layers."""

        def needs(name: str) -> list[str]:
            inputs = self._nodes[name].definition.input
            names = (text.lstrip("^").partition(":")[0] for text in inputs)
            return [other for other in names if other in self._nodes]

        live = set(ordering.in_order(wanted, needs))
        names = ordering.in_order((name for name in self._nodes if name in live), needs)
        return (self._nodes[name] for name in names)


class Program:
    """A function with those that it calls. `captures` follow its own arguments."""

    def __init__(self, main: FunctionDef, library: Mapping[str, FunctionDef] | None = None) -> None:
        """Without a library, the callees are those that TensorFlow knows."""
        self._main, self._library = main, library
        self._bodies: dict[str, Body] = {}
        self.captures: list[tf.Tensor] = []

    @cached_property
    def main(self) -> Body:
        return Body(self._with_call_ops(self._main))

    def body(self, name: str) -> Body:
        if name not in self._bodies:
            self._bodies[name] = Body(self._with_call_ops(self._definition(name)))
        return self._bodies[name]

    def _definition(self, name: str) -> FunctionDef:
        return self._library[name] if self._library else functions.fetch(name)

    def _with_call_ops(self, original: FunctionDef) -> FunctionDef:
        """A node may give a function's name as its op, as in TensorFlow's CTC loss."""
        if all(op_defs.find(node.op) for node in original.node_def):
            return original
        definition = copy.deepcopy(original)
        renamed = {}
        for node in definition.node_def:
            if op_defs.find(node.op):
                continue
            callee = self._definition(node.op).signature
            node.op = "StatefulPartitionedCall"
            node.attr["f"].func.name = callee.name
            for name, arguments in (("Tin", callee.input_arg), ("Tout", callee.output_arg)):
                node.attr[name].list.type[:] = [argument.type for argument in arguments]
            for index, output in enumerate(callee.output_arg):
                renamed[f"{node.name}:{output.name}:0"] = f"{node.name}:output:{index}"
        for node in definition.node_def:
            node.input[:] = [renamed.get(text, text) for text in node.input]
        for name, text in list(definition.ret.items()):
            definition.ret[name] = renamed.get(text, text)
        return definition

    def implementations(self, api: str, prefix: str) -> list[str]:
        """The functions with this start of a name, among which TensorFlow picks for `api`."""
        names = sorted(self._library or functions.names())
        return [name for name in names if name.startswith(prefix) and self._api_of(name) == api]

    def _api_of(self, name: str) -> str:
        return self.body(name).attr("api_implements") if self._library else functions.api_of(name)

    def walk(self, body: Body | None = None, caller: str = "") -> Iterator[tuple[str, Node]]:
        """Every node, those of the callees included, with its name once all are inlined."""
        for node in (body or self.main).nodes:
            yield caller + node.name, node
            for callee in callees(node.definition):
                yield from self.walk(self.body(callee.name), f"{caller}{node.name}/")

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset(node.type for _, node in self.walk())


class Traced(Program):
    def __init__(self, concrete: tf.types.experimental.ConcreteFunction) -> None:
        super().__init__(concrete.function_def)
        self.concrete = concrete  # TensorFlow forgets the callees when it goes.
        self.captures = list(concrete.captured_inputs)


def callees(node_definition: NodeDef) -> list[tf.compat.v1.NameAttrList]:
    """The attributes' entries that name a function."""
    values = node_definition.attr.values()
    return [entry for value in values for entry in (value.func, *value.list.func) if entry.name]


def _by_name(value: object) -> object:
    if isinstance(value, list):
        return [_by_name(item) for item in value]
    return value.name if isinstance(value, tf.compat.v1.NameAttrList) else value
