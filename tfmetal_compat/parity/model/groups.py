"""One op, or a few that the device may fuse, cut out of a program with the CPU's inputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import tensorflow as tf

from tfmetal_compat._core.comparison import FORMATS
from tfmetal_compat.graph import replay
from tfmetal_compat.graph.programs import Node, Program
from tfmetal_compat.models.interpreter import Interpreter
from tfmetal_compat.models.layer_names import WHOLE_MODEL, LayerName


class Stored(NamedTuple):
    """A variable, by its value before the op ran."""

    value: Any


class Link(NamedTuple):
    step: Step
    output: int
    # Only the kernel that wrote this output can read it, such as a reserve space.
    private: bool


@dataclass(eq=False)
class Step:
    """An op that the CPU has run."""

    node: Node
    label: LayerName
    inputs: list[Any]  # Tensors and Stored.
    constants: frozenset[int] = frozenset()  # The inputs that the graph's optimizer knows.
    links: dict[int, Link] = field(default_factory=dict)  # The inputs to compute, not to feed.

    def chain(self, depth: int | None = None) -> list[Step]:
        """The linked steps as far as `depth` links up, in the order of the data, then this one."""
        found: dict[Step, None] = {}
        for link in self.links.values():
            if link.private or depth != 0:
                below = depth if link.private or depth is None else depth - 1
                found.update(dict.fromkeys(link.step.chain(below)))
        return [*found, self]


@dataclass
class Group:
    program: Program
    members: list[tuple[Node, list[replay.Source]]]
    arguments: list[Any]  # Tensors and Stored.
    results: dict[int, Any]  # The dtype of each of the last member's outputs that is judged.
    ops: tuple[str, ...]
    labels: tuple[LayerName, ...]
    eager: bool
    as_traced: bool  # Whether its function gets the shapes and constants of the real graph.

    @classmethod
    def of(
        cls, program: Program, steps: list[Step], results: Any, eager: bool, as_traced: bool
    ) -> Group:
        members: list[tuple[Node, list[replay.Source]]] = []
        arguments: list[Any] = []
        places: dict[Any, Any] = {}

        def source(step: Step, index: int) -> replay.Source:
            link, value = step.links.get(index), step.inputs[index]
            if link and link.step in places:
                return (places[link.step], link.output)
            if id(value) not in places:
                if as_traced and index in step.constants:
                    members.append((Node.constant(value), []))
                    places[id(value)] = (len(members) - 1, 0)
                else:
                    arguments.append(value)
                    places[id(value)] = len(arguments) - 1
            return places[id(value)]

        for step in steps:
            sources = [source(step, index) for index in range(len(step.inputs))]
            places[step] = len(members)
            members.append((step.node, sources))
        # A forward op that is only here for its private outputs has been judged already.
        helpers = {link.step for step in steps for link in step.links.values() if link.private}
        named = [step for step in steps if step not in helpers]
        ops, labels = tuple(s.node.type for s in named), tuple(s.label for s in named)
        return cls(program, members, arguments, results, ops, labels, eager, as_traced)

    @property
    def tensors(self) -> list[tf.Tensor]:
        return [item.value if isinstance(item, Stored) else item for item in self.arguments]

    @property
    def dtype(self) -> str:
        """The coarsest of its floating types."""
        dtypes = [slot.dtype for node, _ in self.members for slot in node.output_slots()]
        dtypes += [tensor.dtype for tensor in self.tensors]
        names = [dtype.real_dtype.name for dtype in dtypes if dtype.real_dtype.name in FORMATS]
        return max(names, key=lambda name: FORMATS[name].epsilon, default="float32")

    @property
    def label(self) -> LayerName:
        """The last op's layer, unless that only surrounds the first's, as a model does when its
        `call` applies tf.nn.relu to a Dense layer."""
        first, last = self.labels[0], self.labels[-1]
        surrounds = last.path == WHOLE_MODEL or first.path.startswith(f"{last.path}/")
        return first if surrounds else last

    @property
    def key(self) -> tuple[Hashable, ...]:
        """Equal for groups that one function can run."""
        shapes = [tuple(t.shape) if self.as_traced else t.ndim for t in self.tensors]
        members = ((node.key, *sources) for node, sources in self.members)
        return (*members, *self.results, *shapes)

    def with_tensors(self, tensors: list[tf.Tensor]) -> Group:
        pairs = zip(self.arguments, tensors)
        return replace(
            self, arguments=[Stored(t) if isinstance(a, Stored) else t for a, t in pairs]
        )

    def run(self, compute: Callable[[list[tf.Tensor]], list[tf.Tensor]]) -> list[tf.Tensor]:
        """The judged outputs and then the variables, as arrays. It runs on the current device."""
        inputs = [replay.Slot(a.value) if isinstance(a, Stored) else a for a in self.arguments]
        outputs = compute(inputs)
        outputs += [item.read() for item in inputs if isinstance(item, replay.Slot)]
        return outputs

    def interpret(
        self,
        interpreter: Interpreter,
        disturb: Callable[[tf.Tensor], tf.Tensor] = lambda value: value,
    ) -> list[tf.Tensor]:
        """Runs one op after the other. `disturb` may change every value that an op takes."""

        def compute(inputs: list[Any]) -> list[tf.Tensor]:
            done: list[list[tf.Tensor]] = []
            for node, sources in self.members:
                values = [inputs[s] if isinstance(s, int) else done[s[0]][s[1]] for s in sources]
                done.append(interpreter.compute(node, [disturb(value) for value in values]))
            return [done[-1][index] for index in self.results]

        with tf.device(interpreter.device):
            return self.run(compute)
