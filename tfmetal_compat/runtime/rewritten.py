"""Rewritten copies of functions, which run in their place and go when they go."""

from __future__ import annotations

import gc
import itertools
import re
import threading
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfmetal_compat.graph import functions
from tfmetal_compat.graph.functions import FunctionDef
from tfmetal_compat.graph.site import Site
from tfmetal_compat.runtime import rule_book
from tfmetal_compat.runtime.function_view import FUNCTION_MARK, Variables, noting_devices
from tfmetal_compat.runtime.rewriting import Changes, Rewriter
from tfmetal_compat.runtime.splicing import NODE_MARK

_OUR_NAMES = re.compile(rf"{FUNCTION_MARK}\d+|{NODE_MARK}[\w./>-]*\w")
_LARGE_BYTES = 32 * 2**20
_serial_numbers = itertools.count()
# Grappler swaps functions that share the first of these; the others link them to gradients.
_FAMILY_ATTRS = ("api_implements", "forward_function_name", "backward_function_name")


def original_names(message: str) -> str:
    """TensorFlow finds the user's source line by the names in an error message."""
    return _OUR_NAMES.sub("", message)


class _Copy(NamedTuple):
    name: str  # The original's own, if no rule changed it.
    site: Site
    # One trace can serve variables of several shapes. None if no rule looked at them.
    variables: Variables | None
    owners: list[object]


class RewrittenFunctions:
    def __init__(self, book: rule_book.RuleBook) -> None:
        self._rewriter = Rewriter(book, self.of)
        self._lock = threading.RLock()
        self._copies: dict[str, list[_Copy]] = {}
        self._in_progress: set[tuple[str, Site]] = set()
        self._family_suffixes: dict[Site, str] = {}
        self._families: dict[str, bytes] = {}
        # The hook's short cut: where each function that needs no copy last ran, by its given name.
        self.unchanged: dict[str | bytes, str] = {}

    def has(self, name: str) -> bool:
        return name in self._copies

    def never_changes(self, name: str, site: Site) -> bool:
        """Whether the original runs at this site, whatever variables it is given."""
        return _Copy(name, site, None, []) in self._copies.get(name, ())

    def of(
        self, name: str, site: Site, variables: Variables, inputs: Sequence[tf.Tensor] = ()
    ) -> str:
        """The name of the function to run in place of this one."""
        return self._known(name, site, variables) or self._new(name, site, variables, inputs)

    def forget(self, name: str) -> None:
        """Takes no lock: the garbage collector calls it, at any time and on any thread."""
        self._families.pop(name, None)
        self._drop_short_cut(name)
        for copy in self._copies.pop(name, ()):
            if copy.name != name:
                functions.remove(copy.name)

    def clear(self) -> None:
        for name in list(self._copies):
            self.forget(name)

    def _known(self, name: str, site: Site, variables: Variables) -> str | None:
        for copy in self._copies.get(name, ()):
            if copy.site == site and copy.variables in (None, variables):
                return copy.name
        return None

    def _new(self, name: str, site: Site, variables: Variables, inputs: Sequence[tf.Tensor]) -> str:
        with self._lock, noting_devices(inputs):
            is_new = not self._known(name, site, variables) and functions.exists(name)
            if is_new and (name, site) not in self._in_progress:
                self._in_progress.add((name, site))  # A function may call itself.
                try:
                    self._make(name, site, variables)
                except Exception:
                    self._add(name, _Copy(name, site, None, []))
                    raise
                finally:
                    self._in_progress.discard((name, site))
            return self._known(name, site, variables) or name

    def _make(self, name: str, site: Site, variables: Variables) -> None:
        definition = functions.fetch(name)
        family = _family_of(definition)
        if family:
            self._make_family(family, site)
            return
        changes = self._rewriter.rewrite(definition, site, variables)
        suffix = _new_suffix() if changes.edited else ""
        self._register(definition, suffix, site, variables, changes)
        if changes.edited and _has_large_constants(definition):
            gc.collect()  # The passes' graphs have cycles, which would keep the constants alive.

    def _make_family(self, family: bytes, site: Site) -> None:
        """Which member runs where is Grappler's call, so all are rewritten or none."""
        names = self._members(family)
        members = [functions.fetch(n) for n in names if self._known(n, site, ()) in (None, n)]
        portable = site._replace(portable=True)
        changes = [self._rewriter.rewrite(member, portable, ()) for member in members]
        suffix = ""
        if len(members) < len(names) or any(change.edited for change in changes):
            suffix = self._family_suffixes.setdefault(site, _new_suffix())
        for member, change in zip(members, changes):
            for attr in _FAMILY_ATTRS:
                if attr in member.attr:
                    member.attr[attr].s += suffix.encode()
            self._register(member, suffix, site, None, change)

    def _register(
        self,
        definition: FunctionDef,
        suffix: str,
        site: Site,
        variables: Variables | None,
        changes: Changes,
    ) -> None:
        name = definition.signature.name
        if suffix:
            definition.signature.name += suffix
            functions.register(definition)
            rule_book.fired.update(changes.fired)
        assumed = variables if changes.read_variables else None
        self._add(name, _Copy(name + suffix, site, assumed, changes.owners))

    def _add(self, name: str, copy: _Copy) -> None:
        others = [c for c in self._copies.get(name, ()) if c != _Copy(name, copy.site, None, [])]
        self._copies[name] = [copy, *others]
        self._drop_short_cut(name)

    def _drop_short_cut(self, name: str) -> None:
        self.unchanged.pop(name, None)
        self.unchanged.pop(name.encode(), None)

    def _members(self, family: bytes) -> list[str]:
        for name in functions.names().difference(self._families):
            if FUNCTION_MARK not in name:
                self._families[name] = functions.api_of(name).encode()
        return sorted(name for name, its in list(self._families.items()) if its == family)


def _new_suffix() -> str:
    return f"{FUNCTION_MARK}{next(_serial_numbers)}"


def _has_large_constants(definition: FunctionDef) -> bool:
    constants = (node.attr["value"].tensor for node in definition.node_def if node.op == "Const")
    return sum(len(tensor.tensor_content) for tensor in constants) > _LARGE_BYTES


def _family_of(definition: FunctionDef) -> bytes:
    return definition.attr[_FAMILY_ATTRS[0]].s if _FAMILY_ATTRS[0] in definition.attr else b""
