"""Follows what a running script executes, and counts its steps. It changes nothing.

It stands above the fixes, so it sees the ops and the functions that the user wrote.
"""

from __future__ import annotations

import functools
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, execute, imperative_grad

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.graph import functions, op_defs
from tfmetal_compat.graph.programs import Node, Program

Result = TypeVar("Result")
RunFunction = Callable[[Sequence[tf.Tensor]], Result]  # Runs it on these inputs.

_WRITES_A_VARIABLE = re.compile("Assign.*VariableOp|Resource(Apply|SparseApply|Scatter)")
_TIDY_FROM = 256  # Functions. A script that traces anew at each step leaves many behind.


class EagerCall(NamedTuple):
    node: Node
    inputs: list[tf.Tensor]
    outputs: list[tf.Tensor]


class Function:
    """A traced function that the script has called."""

    def __init__(self, name: str) -> None:
        self.name, self.calls = name, 0
        self.program = Program(functions.fetch(name))
        self.trains = any(map(_WRITES_A_VARIABLE.match, self.program.ops))


class _Thread(threading.local):
    is_inside = False  # Of an execution, or of a follower's own work.
    heard: list[EagerCall] | None = None


class Follower:
    """A step is one call of a function that changes variables, or of one `tape.gradient` line."""

    def __init__(self) -> None:
        self.steps = 0
        self._steps: Counter[Hashable] = Counter()
        self._functions: dict[str, Function] = {}
        self._thread = _Thread()
        self._patches = Patches()

    def on_op(self, op: str, arguments: Sequence[object], run: Callable[[], Result]) -> Result:
        return run()

    def on_function(
        self, function: Function, inputs: Sequence[tf.Tensor], run: RunFunction[Result]
    ) -> Result:
        return run(inputs)

    def on_step(self) -> None:
        """Called as a step begins. `steps` does not count it yet."""

    def start(self) -> None:
        patches, thread, original = self._patches, self._thread, pywrap_tfe.TFE_Py_FastPathExecute

        def fast_path(*arguments: object) -> object:
            if thread.is_inside:
                return original(*arguments)
            thread.is_inside = True
            try:
                return self.on_op(str(arguments[1]), arguments[3:], lambda: original(*arguments))
            finally:
                thread.is_inside = False

        patches.set(pywrap_tfe, "TFE_Py_FastPathExecute", fast_path)
        patches.wrap(execute, "execute", self._execute)
        patches.wrap(execute, "quick_execute", self._execute)  # Op callbacks reset the other.
        patches.wrap(imperative_grad, "imperative_grad", self._gradient)

    def stop(self) -> None:
        self._patches.undo()

    @contextmanager
    def listening(self) -> Iterator[list[EagerCall]]:
        """Within `on_op`: the list gets the op that the block runs, as TensorFlow converted it."""
        heard: list[EagerCall] = []
        state = context.context()._thread_local_data
        callbacks = state.op_callbacks
        state.op_callbacks = [*callbacks, functools.partial(_note, heard)]
        self._thread.heard = heard
        try:
            yield heard
        finally:
            state.op_callbacks, self._thread.heard = callbacks, None

    def _execute(
        self,
        original: Callable[..., list[tf.Tensor]],
        op_name: str | bytes,
        num_outputs: int,
        inputs: Sequence[tf.Tensor],
        attrs: Sequence[object] | None,
        ctx: object,
        name: str | None = None,
    ) -> list[tf.Tensor]:
        def run(given: Sequence[tf.Tensor]) -> list[tf.Tensor]:
            return original(op_name, num_outputs, given, attrs, ctx, name)

        def run_op() -> list[tf.Tensor]:
            outputs = run(inputs)
            if self._thread.heard is not None:
                self._thread.heard.clear()  # A fix may have run other ops in its place.
                _note(self._thread.heard, op, inputs, attrs, outputs)
            return outputs

        if self._thread.is_inside:
            return run(inputs)
        op, self._thread.is_inside = tf.compat.as_str(op_name), True
        try:
            if op not in self._functions and not functions.exists(op):
                return self.on_op(op, inputs, run_op)
            function = self._function(op)
            if function.trains:
                self._count_step(op)
            function.calls += 1
            return self.on_function(function, inputs, run)
        finally:
            self._thread.is_inside = False

    def _function(self, name: str) -> Function:
        if name not in self._functions:
            if len(self._functions) >= _TIDY_FROM:
                self._functions = {n: f for n, f in self._functions.items() if functions.exists(n)}
            self._functions[name] = Function(name)
        return self._functions[name]

    def _gradient(
        self, original: Callable[..., Result], *args: object, **options: object
    ) -> Result:
        if tf.executing_eagerly() and not self._thread.is_inside:
            caller = sys._getframe(3)  # Past this wrapper's own frame, and `tape.gradient`.
            self._thread.is_inside = True
            try:
                self._count_step((caller.f_code, caller.f_lasti))
            finally:
                self._thread.is_inside = False
        return original(*args, **options)

    def _count_step(self, key: Hashable) -> None:
        self._steps[key] += 1
        if self._steps[key] > self.steps:
            self.on_step()
            self.steps += 1


def _note(
    heard: list[EagerCall],
    op: str,
    inputs: Sequence[object],
    attrs: Sequence[object] | None,
    outputs: Sequence[tf.Tensor] | None,
    *name_and_graph: object,
    **names: object,
) -> None:
    op = tf.compat.as_str(op)
    if op_defs.find(op) is None or op_defs.function_attrs(op):
        return
    given = dict(zip(attrs[::2], attrs[1::2])) if attrs else {}
    tensors = [each for each in tf.nest.flatten(inputs) if isinstance(each, tf.Tensor)]
    heard.append(EagerCall(Node.of(op, given), tensors, list(outputs or ())))
