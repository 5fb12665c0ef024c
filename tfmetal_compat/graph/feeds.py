"""Keeps what one call of a function takes from outside: its batches, and what Python returns.

A replay of that call then needs no second batch, and runs no Python twice.
"""

from __future__ import annotations

import contextlib
import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf
from tensorflow.python.ops import script_ops

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.graph.programs import Body, Node, Program, Ref, callees

NEXT, NEXT_OPTIONAL = "IteratorGetNext", "IteratorGetNextAsOptional"
PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
OPS = (NEXT, NEXT_OPTIONAL, *PYTHON_OPS)


class UsedUp(Exception):
    """The replay asks for more than the real call took."""


class Batches(deque):  # type: ignore[type-arg]
    """Stands for an iterator in a replay."""


class Feeds:
    def __init__(self, program: Program) -> None:
        nodes = (node for _, node in program.walk() if node.type in PYTHON_OPS)
        self._results: dict[str, deque[object]] = {node.values["token"]: deque() for node in nodes}
        self._program = program
        self.batches: dict[int, Batches] = {}  # By the position of the iterator's argument.

    @contextlib.contextmanager
    def keeping(self, inputs: Sequence[tf.Tensor]) -> Iterator[list[tf.Tensor]]:
        """Yields the inputs for the real call."""
        given, patches, iterators = list(inputs), Patches(), []
        main = self._program.main
        for index, (name, tensor) in enumerate(zip(main.arguments, inputs)):
            if tensor.dtype == tf.resource and (reader := self._reader(main, (name, 0))):
                self.batches[index] = Batches()
                iterators.append(_passing_on(tensor, reader, self.batches[index]))
                given[index] = iterators[-1]._iterator_resource
        if self._results:
            patches.wrap(script_ops.FuncRegistry, "__call__", self._call_python)
        try:
            yield given
        finally:
            patches.undo()

    def outputs(self, node: Node, inputs: Sequence[object]) -> list[tf.Tensor]:
        """What this node of OPS gave in the real call."""
        kept = self._results[node.values["token"]] if node.type in PYTHON_OPS else inputs[0]
        if not isinstance(kept, deque) or not (kept or node.type == NEXT_OPTIONAL):
            raise UsedUp(node.type)
        if node.type in PYTHON_OPS:
            values = kept.popleft()
            values = values if isinstance(values, (list, tuple)) else [values]
            return [tf.constant(value, dtype) for value, dtype in zip(values, node.values["Tout"])]
        if node.type == NEXT:
            return kept.popleft()
        if kept:
            return [tf.raw_ops.OptionalFromValue(components=kept.popleft())]
        return [tf.raw_ops.OptionalNone()]

    def _call_python(
        self, original: Callable[..., object], registry: object, token: str, *rest: object
    ) -> object:
        result = original(registry, token, *rest)
        if token in self._results:
            self._results[token].append(copy.deepcopy(result))  # The script may reuse its arrays.
        return result

    def _reader(self, body: Body, ref: Ref) -> Node | None:
        """A node that takes batches from this resource."""
        for node in body.nodes:
            if ref not in node.inputs:
                continue
            if node.type in (NEXT, NEXT_OPTIONAL):
                return node
            # Counted from the end, since a conditional takes one input more than its branches.
            position = node.inputs.index(ref) - len(node.inputs)
            inner = (self._program.body(callee.name) for callee in callees(node.definition))
            ways = [(each, (each.arguments[position], 0)) for each in inner if each.arguments]
            if node.type == "Identity":
                ways = [(body, (node.name, 0))]
            if found := next(filter(None, (self._reader(*way) for way in ways)), None):
                return found
        return None


def _passing_on(iterator: tf.Tensor, reader: Node, kept: Batches) -> tf.data.Iterator:
    """An iterator that takes a batch from the real one only when it is asked for one."""
    layout = {name: reader.values[name] for name in ("output_types", "output_shapes")}

    def take(_: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.IteratorGetNextAsOptional(iterator=iterator, **layout)

    def is_batch(optional: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.OptionalHasValue(optional=optional)

    def keep(optional: tf.Tensor) -> tuple[tf.Tensor, ...]:
        batch = tf.raw_ops.OptionalGetValue(optional=optional, **layout)
        tf.py_function(_unconverted(lambda *parts: kept.append(list(parts))), batch, [])
        return tuple(batch)

    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    batches = tf.data.Dataset.range(2**62).map(_unconverted(take))
    batches = batches.take_while(_unconverted(is_batch)).map(_unconverted(keep))
    return iter(batches.with_options(options))


_unconverted = tf.autograph.experimental.do_not_convert
