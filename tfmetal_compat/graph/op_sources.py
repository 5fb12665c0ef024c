"""Which line of the user's, and which layer, made each op. It reads stacks and renames nothing."""

from __future__ import annotations

import functools
import os
import re
import sys
import sysconfig
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import NamedTuple

import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.util import tf_stack

from tfmetal_compat._core import import_hooks
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.install import keras_modules

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_INSTALLED = re.compile(r"^<|/(site|dist)-packages/")
_LAYER_FILE = re.compile(r"keras/.*/(base_)?layer\.py$")
_OPTIMIZER_FILE = re.compile(r"keras/.*optimizer\.py$")
_DRIVERS = {"fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch"}
_USER, _GENERATED, _LAYER, _OPTIMIZER, _DRIVER, _OTHER = range(6)
_FUNCTIONS = "tensorflow.python.eager.polymorphic_function"
_TENSORS_KEPT = 20_000


class Source(NamedTuple):
    line: str | None = None  # As FILE:LINE.
    layers: tuple[str, ...] = ()  # From the outermost model to the layer.
    in_optimizer: bool = False
    backward: bool = False  # If so, the other fields are those of the forward op.


class _Thread(threading.local):
    forward: Source | None = None  # The op whose gradient is being computed.


class OpSources:
    def __init__(self) -> None:
        self._thread = _Thread()
        self._by_graph: weakref.WeakKeyDictionary[tf.Graph, dict[str, Source]]
        self._by_graph = weakref.WeakKeyDictionary()
        self._by_function: dict[str, dict[str, Source]] = {}
        self._layer_lines: weakref.WeakKeyDictionary[object, str | None]
        self._layer_lines = weakref.WeakKeyDictionary()
        # By an op's type and one of its tensors. The newer half is first; the older gets dropped.
        self._by_tensor: list[dict[tuple[str, int], Source]] = [{}, {}]

    def start(self, patches: Patches) -> None:
        patches.wrap(tf.Graph, "_create_op_internal", self._create_op)
        patches.wrap(ops._gradient_registry.__class__, "lookup", self._gradient_function)
        if atomic := sys.modules.get(f"{_FUNCTIONS}.atomic_function"):
            patches.wrap(atomic, "from_func_graph", self._define)
        else:  # Before TensorFlow 2.13.
            older = sys.modules[f"{_FUNCTIONS}.monomorphic_function"]
            patches.wrap(older._EagerDefinedFunction, "__init__", self._define)
        for name in keras_modules.NAMES:
            watch = functools.partial(self._watch_layers, patches, name)
            patches.on_undo(import_hooks.after_import(name, watch))
            if import_hooks.loaded(name):
                watch()

    def of_node(self, function: str, node: str) -> Source | None:
        return self._by_function.get(function, {}).get(node)

    def call_path(self) -> Hashable:
        """Equal for the eager ops that one place makes for one layer. Far cheaper than `here`."""
        path: list[object] = [self._thread.forward]
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            path.append(frame.f_lasti)
            kind = _kinds.get(frame.f_code.co_filename)
            if kind == _USER:
                path.append(frame.f_code.co_name)
            elif kind == _LAYER and frame.f_code.co_name == "__call__":
                path.append(frame.f_locals["self"].name)
            elif kind is None:
                _kind_of_file(frame.f_code.co_filename)
                return self.call_path()
            frame = frame.f_back
        return tuple(path)

    def here(self) -> Source:
        """The source of an op that is being made or run now."""
        if self._thread.forward is not None:
            return self._thread.forward
        line, layers, kinds = None, [], set()
        for frame in _frames():
            kind = _kind(frame.f_code)
            if kind == _LAYER and frame.f_locals["self"] not in layers:
                layers.append(frame.f_locals["self"])
            if line is None:
                kinds.add(kind)
                line = _users_line(frame, kind)
        layers.reverse()
        named = next((layer for layer in layers if keras_modules.is_built_in(layer)), None)
        if named is not None:  # Users know an LSTM by its own name, not by its parts'.
            del layers[layers.index(named) + 1 :]
        if layers and _DRIVER in kinds:  # The line that calls `fit` says little.
            line = self._layer_lines.get(layers[-1]) or line
        return Source(line, tuple(layer.name for layer in layers), _OPTIMIZER in kinds)

    def remember(self, op: str, tensors: Iterable[object], source: Source) -> None:
        """A tape keeps no op, only its type and some of its tensors."""
        if len(self._by_tensor[0]) > _TENSORS_KEPT:
            self._by_tensor = [{}, self._by_tensor[0]]
        for tensor in tensors:
            if isinstance(tensor, tf.Tensor):
                self._by_tensor[0][op, tensor._id] = source

    def _create_op(
        self, original: Callable[..., tf.Operation], graph: tf.Graph, *args: object, **more: object
    ) -> tf.Operation:
        op, source = original(graph, *args, **more), self.here()
        self._by_graph.setdefault(graph, {})[op.name] = source
        if not source.backward:
            self.remember(op.type, [*op.outputs[:1], *op.inputs[:2]], source)
        return op

    def _define(self, original: Callable[..., object], *args: object, **more: object) -> object:
        given = [*args, *more.values()]
        name = next(each for each in given if isinstance(each, (str, bytes)))
        graph = next(each for each in given if isinstance(each, tf.Graph))
        self._by_function[tf.compat.as_str(name)] = self._by_graph.get(graph, {})
        return original(*args, **more)

    def _gradient_function(
        self, original: Callable[..., Callable[..., object]], registry: object, name: str
    ) -> Callable[..., object]:
        function = original(registry, name)
        if function is None or registry is not ops._gradient_registry:
            return function

        def gradient(op: tf.Operation, *upstream: object) -> object:
            outer, forward = self._thread.forward, self._forward_source(op) or self.here()
            self._thread.forward = forward._replace(backward=True)
            try:
                return function(op, *upstream)
            finally:
                self._thread.forward = outer

        return gradient

    def _forward_source(self, op: tf.Operation) -> Source | None:
        if isinstance(op, tf.Operation):
            return self._by_graph.get(op.graph, {}).get(op.name)
        kept = (each for each in [*(op.outputs or ()), *(op.inputs or ())] if tf.is_tensor(each))
        keys = [(op.type, tensor._id) for tensor in kept if isinstance(tensor, tf.Tensor)]
        return next((half[key] for key in keys for half in self._by_tensor if key in half), None)

    def _watch_layers(self, patches: Patches, name: str) -> None:
        keras: ModuleType = sys.modules[name]

        def note(
            original: Callable[..., object], layer: object, *args: object, **more: object
        ) -> object:
            lines = (_users_line(frame, _kind(frame.f_code)) for frame in _frames())
            self._layer_lines.setdefault(layer, next(filter(None, lines), None))
            return original(layer, *args, **more)

        # Keras reads the signature of `__init__`, so a method that it calls is wrapped instead.
        method = "_initialize_tracker" if keras_modules.is_keras3(keras) else "_init_set_name"
        patches.wrap(keras.layers.Layer, method, note)


_kinds: dict[str, int] = {}  # By file.


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _kind(code: CodeType) -> int:
    kind = _kind_of_file(code.co_filename)
    is_unmarked = {_LAYER: code.co_name != "__call__", _DRIVER: code.co_name not in _DRIVERS}
    return _OTHER if is_unmarked.get(kind) else kind


def _kind_of_file(file: str) -> int:
    if file not in _kinds:
        if "__autograph_generated_file" in file:
            _kinds[file] = _GENERATED
        elif _LAYER_FILE.search(file):
            _kinds[file] = _LAYER
        elif _OPTIMIZER_FILE.search(file):
            _kinds[file] = _OPTIMIZER
        elif _INSTALLED.search(file) or file.startswith((_OURS, sysconfig.get_path("stdlib"))):
            _kinds[file] = _DRIVER if "keras/" in file else _OTHER
        else:
            _kinds[file] = _USER
    return _kinds[file]


def _users_line(frame: FrameType, kind: int) -> str | None:
    place = frame.f_code.co_filename, frame.f_lineno
    if kind == _GENERATED:  # AutoGraph runs a converted copy, and knows each line's original.
        mapper = tf_stack._source_mapper_stacks[threading.get_ident()][-1]
        place = tuple(mapper.get_effective_source_map().get(place, place)[:2])
    return f"{place[0]}:{place[1]}" if _kind_of_file(place[0]) == _USER else None
