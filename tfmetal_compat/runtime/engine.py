"""Decides what really runs when TensorFlow executes an op or a function."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import core

from tfmetal_compat.graph import devices, op_defs
from tfmetal_compat.runtime import rule_book
from tfmetal_compat.runtime.eager_ops import EagerOp
from tfmetal_compat.runtime.function_view import variables_behind
from tfmetal_compat.runtime.rules import Rule
from tfmetal_compat.runtime.site import Site
from tfmetal_compat.runtime.twins import Twins, original_names

# Runs the op or function of this name, with these attributes, as TensorFlow would have.
Run = Callable[[Any, Any], Any]

# TensorFlow's releases differ in which of these an execution raises.
_STATUS_ERRORS = (core._NotOkStatusException, tf.errors.OpError)
# These errors come before any of the function has run, so the original can still be tried.
_CANNOT_START = re.compile(
    "Cannot assign a device|Could not satisfy|No registered '|No OpKernel was registered"
    "|Could not find device for node|Op type not registered|neither a type of a primitive"
)


class _Lowering(threading.local):
    rules: frozenset[Rule] = frozenset()  # Those whose `lower` is running on this thread.


class Engine:
    def __init__(self, book: rule_book.RuleBook) -> None:
        self.twins = Twins(book)
        self._book = book
        self._default_site = Site(has_gpu=devices.has_gpu(), on_cpu=not devices.has_gpu())
        self._lowering = _Lowering()
        self._failed: set[str] = set()  # Twins that cannot start, whose originals run instead.

    def wants(self, op: str) -> bool:
        """Whether this kind of op must come through `execute`."""
        return op in self._book.eager or bool(op_defs.find(op) and op_defs.function_attrs(op))

    def wants_call(self, op: str, arguments: Sequence[Any]) -> bool:
        """Whether this very call must, given that `wants(op)`."""
        rules = self._book.eager.get(op)
        if rules is None:
            return True
        try:
            return any(not rule.eager_filter or rule.eager_filter(arguments) for rule in rules)
        except Exception:  # Odd arguments are for `when` and TensorFlow to judge.
            return True

    def execute(self, run: Run, device: str, name: Any, inputs: Any, attrs: Any) -> Any:
        op = name if isinstance(name, str) else name.decode()
        site = self._default_site.at(device)
        if self._lowering.rules:
            site = site._replace(emitted_by=self._lowering.rules)
        twin = self.twins.known(op, site)
        if twin is None and op_defs.find(op) is not None:
            return self._execute_op(run, op, site, inputs, attrs)
        twin = twin or self._twin(op, site, inputs)
        if twin == op and not site.emitted_by:
            self.twins.unchanged[name] = device
        if twin == op or twin in self._failed:
            return run(name, attrs)
        try:
            return run(twin, attrs)
        except _STATUS_ERRORS as error:
            failure = _as_original(error)
        if not _CANNOT_START.search(failure.message):
            raise failure
        outputs = _run_original(run, name, attrs, failure)
        if self.twins.known(op, site) == twin:  # Else another thread has turned the fixes off.
            self._failed.add(twin)
            self._warn(op, RuntimeError(failure.message))
        return outputs

    def _twin(self, function: str, site: Site, inputs: Sequence[Any]) -> str:
        try:
            return self.twins.of(function, site, variables_behind(inputs))
        except Exception as error:
            self._warn(function, error)
            return function

    def _warn(self, function: str, error: Exception) -> None:
        fixes = dict.fromkeys(fix for rule, fix in self._book.fix_of.items() if rule.graph)
        rule_book.warn_fix_is_off(", ".join(fixes), f"the function {function}", error)

    def _execute_op(self, run: Run, name: str, site: Site, inputs: Any, attrs: Any) -> Any:
        if op_defs.function_attrs(name) and attrs and not name.startswith("Xla"):
            attrs = self._with_twins(name, site, inputs, attrs)
        if name in self._book.eager and all(map(_is_eager_tensor, inputs)):
            op = EagerOp(name, site, inputs, attrs)
            for rule in self._book.matching(op, site.emitted_by):
                return self._lower(run, rule, op, attrs)
        try:
            return run(name, attrs)
        except _STATUS_ERRORS as error:
            raise _as_original(error) from None

    def _with_twins(self, op: str, site: Site, inputs: Any, attrs: Any) -> tuple[Any, ...]:
        values = dict(zip(attrs[::2], attrs[1::2]))
        site = site.of_callee(op, values.get("use_default_device") is not False)

        def twin(function: Any) -> Any:
            if isinstance(function, (list, tuple)):
                return [twin(item) for item in function]
            name = tf.compat.as_str_any(getattr(function, "name", function))
            found = self._twin(name, site, inputs)
            return function if found == name else found

        for attr in op_defs.function_attrs(op):
            if values.get(attr) is not None:
                values[attr] = twin(values[attr])
        return tuple(item for pair in values.items() for item in pair)

    def _lower(self, run: Run, rule: Rule, op: EagerOp, attrs: Any) -> Any:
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
        outputs = _run_original(run, op.type, attrs, failure)
        rule_book.warn_fix_is_off(fix, f"a {op.type} op", failure)
        return outputs


def _run_original(run: Run, name: Any, attrs: Any, failure: Exception) -> Any:
    try:
        return run(name, attrs)
    except _STATUS_ERRORS:
        if isinstance(failure, _STATUS_ERRORS):
            raise failure from None
        raise


def _as_original(error: Any) -> Any:
    field = "_message" if isinstance(error, tf.errors.OpError) else "message"
    setattr(error, field, original_names(error.message))
    return error


def _is_eager_tensor(value: Any) -> bool:
    return isinstance(value, tf.__internal__.EagerTensor)
