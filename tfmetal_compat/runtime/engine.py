"""Decides what really runs when TensorFlow executes an op or a function."""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Optional, Union

import tensorflow as tf
from tensorflow.python.eager import core

from tfmetal_compat.graph import devices, op_defs
from tfmetal_compat.graph.site import Site
from tfmetal_compat.runtime import plugin_pass, rule_book
from tfmetal_compat.runtime.eager_ops import EagerOp
from tfmetal_compat.runtime.function_view import variables_behind
from tfmetal_compat.runtime.rewritten import RewrittenFunctions, original_names
from tfmetal_compat.runtime.rules import Rule

Name = Union[str, bytes]
Attrs = Optional[tuple[object, ...]]  # Each attribute's name, followed by its value.
Outputs = Optional[list[tf.Tensor]]
# Runs the op or function of this name as TensorFlow would have.
Run = Callable[[Name, Sequence[tf.Tensor], Attrs], Outputs]

# TensorFlow's releases differ in which of these an execution raises.
_STATUS_ERRORS = (core._NotOkStatusException, tf.errors.OpError)
_CANNOT_PLACE = re.compile(
    "Cannot assign a device|Could not satisfy|No registered '|No OpKernel was registered"
    "|Could not find device for node|Op type not registered|neither a type of a primitive"
)
# TensorFlow puts this before every error that comes once a function has begun to run.
_HAS_BEGUN = "{{function_node "


class _Lowering(threading.local):
    rules: frozenset[Rule] = frozenset()  # Those whose `lower` is running on this thread.


class Engine:
    def __init__(self, book: rule_book.RuleBook) -> None:
        self.functions = RewrittenFunctions(book)
        self.untouched: set[str] = set()  # Ops that may always stay on the fast path.
        self.adjusted: Callable[[Attrs], Attrs] = (
            plugin_pass.without_pass if book.pass_is_off else lambda attrs: attrs
        )
        self._book = book
        self._default_site = Site(has_gpu=devices.has_gpu(), on_cpu=not devices.has_gpu())
        self._lowering = _Lowering()
        self._failed: set[str] = set()  # Rewritten functions that cannot start.
        # A call on another thread holds the engine, so its functions outlast `disable()`.
        weakref.finalize(self, self.functions.clear).atexit = False

    def wants(self, op: str, arguments: Sequence[object]) -> bool:
        """Whether this call must leave the fast path and come through `execute`."""
        rules = self._book.eager.get(op)
        if rules is None:
            if op_defs.find(op) and op_defs.function_attrs(op):
                return True
            self.untouched.add(op)
            return False
        try:
            return any(not rule.eager_filter or rule.eager_filter(arguments) for rule in rules)
        except Exception:  # Odd arguments are for `when` and TensorFlow to judge.
            return True

    def execute(
        self, run: Run, device: str, name: Name, inputs: Sequence[tf.Tensor], attrs: Attrs
    ) -> Outputs:
        op = name if isinstance(name, str) else name.decode()
        site = self._default_site.at(device)
        if self._lowering.rules:
            site = site._replace(emitted_by=self._lowering.rules)
        if not self.functions.has(op) and op_defs.find(op) is not None:
            return self._execute_op(run, op, site, inputs, attrs)
        rewritten = self._rewritten(op, site, inputs)
        if rewritten == op and not site.emitted_by and self.functions.never_changes(op, site):
            self.functions.unchanged[name] = device
        if rewritten == op or rewritten in self._failed:
            return run(name, inputs, attrs)
        try:
            return run(rewritten, inputs, attrs)
        except _STATUS_ERRORS as error:
            failure = _with_original_names(error)
        if failure.message.startswith(_HAS_BEGUN) or not _CANNOT_PLACE.search(failure.message):
            raise failure
        outputs = _run_original(run, name, inputs, attrs, failure)
        self._failed.add(rewritten)
        self._warn(op, failure.message)
        return outputs

    def _rewritten(self, function: str, site: Site, inputs: Sequence[tf.Tensor]) -> str:
        try:
            return self.functions.of(function, site, variables_behind(inputs), inputs)
        except Exception as error:
            self._warn(function, error)
            return function

    def _warn(self, function: str, error: Exception | str) -> None:
        fixes = dict.fromkeys(fix for rule, fix in self._book.fix_of.items() if rule.graph)
        rule_book.warn_fix_is_off(", ".join(fixes), f"the function {function}", error)

    def _execute_op(
        self, run: Run, name: str, site: Site, inputs: Sequence[tf.Tensor], attrs: Attrs
    ) -> Outputs:
        if op_defs.function_attrs(name) and attrs and not name.startswith("Xla"):
            attrs = self._with_rewritten_callees(name, site, inputs, attrs)
        if name in self._book.eager and all(map(_is_eager_tensor, inputs)):
            op = EagerOp(name, site, inputs, attrs)
            for rule in self._book.matching(op, site.emitted_by):
                return self._lower(run, rule, op, inputs, attrs)
        try:
            return run(name, inputs, attrs)
        except _STATUS_ERRORS as error:
            raise _with_original_names(error) from None

    def _with_rewritten_callees(
        self, op: str, site: Site, inputs: Sequence[tf.Tensor], attrs: Attrs
    ) -> Attrs:
        values = dict(zip(attrs[::2], attrs[1::2])) if attrs else {}
        site = site.of_callee(op, values.get("use_default_device") is not False)

        def rewritten(function: object) -> object:
            if isinstance(function, (list, tuple)):
                return [rewritten(item) for item in function]
            name = tf.compat.as_str_any(getattr(function, "name", function))
            found = self._rewritten(name, site, inputs)
            return function if found == name else found

        for attr in op_defs.function_attrs(op):
            if values.get(attr) is not None:
                values[attr] = rewritten(values[attr])
        return tuple(item for pair in values.items() for item in pair)

    def _lower(
        self, run: Run, rule: Rule, op: EagerOp, inputs: Sequence[tf.Tensor], attrs: Attrs
    ) -> Outputs:
        fix, outer = self._book.fix_of[rule], self._lowering.rules
        self._lowering.rules = outer | {rule}
        try:
            outputs = op.run_lowered(rule)
        except Exception as error:
            failure = error
        else:
            rule_book.fired[fix] += 1
            return outputs
        finally:
            self._lowering.rules = outer
        # If both fail, the input is at fault, and our error names the cause more truly than
        # the original's "no kernel" or "wrong layout".
        results = _run_original(run, op.type, inputs, attrs, failure)
        rule_book.warn_fix_is_off(fix, f"a {op.type} op", failure)
        return results


def _run_original(
    run: Run, name: Name, inputs: Sequence[tf.Tensor], attrs: Attrs, failure: Exception
) -> Outputs:
    try:
        return run(name, inputs, attrs)
    except _STATUS_ERRORS:
        if isinstance(failure, _STATUS_ERRORS):
            raise failure from None
        raise


def _with_original_names(error: tf.errors.OpError) -> tf.errors.OpError:
    field = "_message" if isinstance(error, tf.errors.OpError) else "message"
    setattr(error, field, original_names(error.message))
    return error


def _is_eager_tensor(value: object) -> bool:
    return isinstance(value, tf.__internal__.EagerTensor)
