"""Which layer made each op. An op's name tells: its gradient's ops inherit its name scopes."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.install import keras_modules

if TYPE_CHECKING:
    import tensorflow as tf

    from tfmetal_compat.install.keras_modules import Layer, Model

# The parts of a training step that belong to no layer.
WHOLE_MODEL, LOSS, OPTIMIZER = "(model)", "(loss)", "(optimizer)"
LOSS_SCOPE = "parity.loss"
# Keras's own scopes are ambiguous: "dense_1" is a layer, or the second call of "dense".
_MARK = re.compile(r"parity\.layer(\d+)")
_REPEAT = re.compile(r"_\d+$")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradient_tape|gradients(_\d+)?)/")
_CALL_SCOPE = re.compile(r"(Stateful)?PartitionedCall(_\d+)?(_grad)?$")
_NOT_IN_SCOPES = re.compile(r"[^A-Za-z0-9_./-]")


class LayerName(NamedTuple):
    """The layer that made an op."""

    layer: str
    path: str  # The names of the models and layers around it, and its own.
    backward: bool = False
    source: str | None = None  # The user's line, as FILE:LINE, where a script is checked.


class LayerNames:
    """Reads a layer from a node's path. `paths` are those of the layers that are known to exist,
    such as ("encoder", "dense"); they serve for what was traced without `marking`."""

    def __init__(self, paths: Iterable[tuple[str, ...]] = (), whole: str = WHOLE_MODEL) -> None:
        paths = list(paths)
        self._whole = whole
        self._marked: dict[int, Layer] = {}
        self._leaves = {path[-1] for path in paths}
        self._containers = {name for path in paths for name in path[:-1]}
        self._always_numbered = False  # Keras 3 calls the scope of "dense" "dense_1".
        self._incomplete = False  # A SavedModel names only the layers that have weights.

    @contextlib.contextmanager
    def marking(self, model: Model) -> Iterator[None]:
        """Gives each layer that this thread traces in the block a scope of its own."""
        import tensorflow as tf

        thread, active = threading.get_ident(), [model]

        def call(
            original: Callable[..., object], layer: Layer, *args: object, **kwargs: object
        ) -> object:
            if threading.get_ident() != thread or layer is active[-1]:
                return original(layer, *args, **kwargs)
            self._marked[id(layer)] = layer
            active.append(layer)
            try:
                with tf.name_scope(f"parity.layer{id(layer)}"):
                    return original(layer, *args, **kwargs)
            finally:
                active.pop()

        def scope(original: Callable[..., object], graph: tf.Graph, name: str | None) -> object:
            # Keras 3 allows names that a graph's scopes do not.
            valid = re.sub("^[_-]", ".", _NOT_IN_SCOPES.sub("_", name)) if name else name
            return original(graph, valid)

        patches = Patches()
        try:
            patches.wrap(tf.Graph, "name_scope", scope)
            for keras in keras_modules.loaded():
                patches.wrap(keras.layers.Layer, "__call__", call)
                if keras_modules.is_keras3(keras):
                    patches.wrap(keras.Operation, "__call__", call)
                    self._always_numbered |= keras is keras_modules.owner(model)
            yield
        finally:
            patches.undo()

    def learn(self, node_paths: Iterable[str]) -> None:
        """Finds a SavedModel's nesting from its nodes' names, as Keras 2 and Keras 3 spell them."""
        scopes = {tuple(_scopes(path)) for path in node_paths}
        names = {name for scope in scopes for name in scope}
        plain = len(self._leaves & names)
        numbered = len(self._leaves & {_REPEAT.sub("", name) for name in names})
        self._always_numbered, self._incomplete = numbered > plain, bool(self._leaves)
        for scope in scopes:
            path = [self._name(part) for part in scope]
            inner = [index for index, name in enumerate(path) if name in self._leaves]
            self._containers.update(path[: inner[-1]] if inner else ())

    def of(self, path: str) -> LayerName | None:
        """None where the name does not tell."""
        backward = self.is_backward(path)
        if LOSS_SCOPE in path:
            return LayerName(LOSS, LOSS, backward)
        if layers := self.marked(path):
            # Users know MultiHeadAttention or LSTM by its own name, not by its parts'.
            named = next(
                (layer for layer in layers if keras_modules.is_built_in(layer)), layers[-1]
            )
            outer = layers[: layers.index(named) + 1]
            return LayerName(named.name, "/".join(layer.name for layer in outer), backward)
        names = [self._name(part) for part in _scopes(path)]
        for depth, name in enumerate(names):
            if name not in self._containers and (name in self._leaves or self._incomplete):
                return LayerName(name, "/".join(names[min(depth, 1) : depth + 1]), backward)
        return None

    def marked(self, path: str) -> list[keras_modules.Layer]:
        """The layers that were running when this node was traced, the outermost first."""
        marks = dict.fromkeys(map(int, _MARK.findall(path)))
        return [self._marked[mark] for mark in marks if mark in self._marked]

    def whole(self) -> LayerName:
        return LayerName(self._whole, self._whole)

    @staticmethod
    def is_backward(path: str) -> bool:
        return bool(_GRADIENT_SCOPE.search(path))

    def _name(self, scope: str) -> str:
        bare = _REPEAT.sub("", scope)
        known = [name for name in (scope, bare) if name in self._leaves or name in self._containers]
        return (known or [scope, bare])[-1 if self._always_numbered else 0]


def layer_paths(layer: Layer, outer: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    path = (*outer, layer.name)
    yield path
    if not keras_modules.is_built_in(layer):
        for inner in layer._flatten_layers(include_self=False, recursive=False):
            yield from layer_paths(inner, path)


def _scopes(path: str) -> list[str]:
    parts = _GRADIENT_SCOPE.sub(r"\1", path).split("/")[:-1]
    return [part for part in parts if not (_CALL_SCOPE.match(part) or part.endswith("_grad"))]
