"""Rewritten copies of functions, which run in their place and go when they go."""

from __future__ import annotations

import itertools
import re
import threading
from typing import Any, NamedTuple

from tfmetal_compat.graph import functions
from tfmetal_compat.graph.functions import FunctionDef
from tfmetal_compat.runtime import rule_book
from tfmetal_compat.runtime.function_view import Variables
from tfmetal_compat.runtime.rewriting import Changes, Rewriter
from tfmetal_compat.runtime.site import Site
from tfmetal_compat.runtime.splicing import NODE_MARK

_FUNCTION_MARK = "__tfmetal_compat_"
_OUR_NAMES = re.compile(rf"{_FUNCTION_MARK}\d+|{NODE_MARK}[\w./>-]*\w")
_serial_numbers = itertools.count()
# Grappler swaps functions that share the first of these; the others link them to gradients.
_FAMILY_ATTRS = ("api_implements", "forward_function_name", "backward_function_name")


def original_names(message: str) -> str:
    """TensorFlow finds the user's source line by the names in an error message."""
    return _OUR_NAMES.sub("", message)


class _Twin(NamedTuple):
    name: str  # The original's own, if no rule changed it.
    owners: list[Any]


class Twins:
    def __init__(self, book: rule_book.RuleBook) -> None:
        self._rewriter = Rewriter(book, self.of)
        self._lock = threading.RLock()
        self._twins: dict[str, dict[Site, _Twin]] = {}
        self._in_progress: set[tuple[str, Site]] = set()
        self._suffixes: dict[Site, str] = {}
        self._families: dict[str, bytes] = {}
        # The hook's short cut: where each function that needs no twin last ran, by its given name.
        self.unchanged: dict[str | bytes, str] = {}

    def known(self, name: str, site: Site) -> str | None:
        twin = self._twins.get(name, {}).get(site)
        return twin.name if twin else None

    def of(self, name: str, site: Site, variables: Variables) -> str:
        """The name of the function to run in place of this one."""
        with self._lock:
            is_new = self.known(name, site) is None and (name, site) not in self._in_progress
            if is_new and functions.exists(name):
                self._in_progress.add((name, site))  # A function may call itself.
                try:
                    self._make(name, site, variables)
                except Exception:
                    self._keep(name, site)
                    raise
                finally:
                    self._in_progress.discard((name, site))
            return self.known(name, site) or name

    def forget(self, name: str) -> None:
        """Takes no lock: the garbage collector calls it, at any time and on any thread."""
        self._families.pop(name, None)
        self._drop_short_cut(name)
        for twin in list(self._twins.pop(name, {}).values()):
            if twin.name != name:
                functions.remove(twin.name)

    def clear(self) -> None:
        with self._lock:
            for name in list(self._twins):
                self.forget(name)

    def _make(self, name: str, site: Site, variables: Variables) -> None:
        members = {name: functions.fetch(name)}
        inner_site = site
        if family := _family_of(members[name]):
            members = {member: functions.fetch(member) for member in self._members(family)}
            members = {m: d for m, d in members.items() if self.known(m, site) in (None, m)}
            inner_site = site._replace(portable=True)  # Which member runs where is Grappler's call.
        changes = {m: self._rewriter.rewrite(d, inner_site, variables) for m, d in members.items()}
        joins_twins = bool(family) and len(members) < len(self._members(family))
        if joins_twins or any(change.edited for change in changes.values()):
            for member, definition in members.items():
                self._register(member, definition, site, changes[member])
        else:
            for member in members:
                self._keep(member, site)

    def _drop_short_cut(self, name: str) -> None:
        self.unchanged.pop(name, None)
        self.unchanged.pop(name.encode(), None)

    def _keep(self, name: str, site: Site) -> None:
        self._twins.setdefault(name, {}).setdefault(site, _Twin(name, []))

    def _register(self, name: str, definition: FunctionDef, site: Site, changes: Changes) -> None:
        suffix = self._suffixes.setdefault(site, f"{_FUNCTION_MARK}{next(_serial_numbers)}")
        definition.signature.name = name + suffix
        if _family_of(definition):
            for attr in _FAMILY_ATTRS:
                if attr in definition.attr:
                    definition.attr[attr].s += suffix.encode()
        functions.register(definition)
        self._drop_short_cut(name)
        self._twins.setdefault(name, {})[site] = _Twin(name + suffix, changes.owners)
        rule_book.fired.update(changes.fired)

    def _members(self, family: bytes) -> list[str]:
        for name in functions.names().difference(self._families):
            if _FUNCTION_MARK not in name and functions.exists(name):
                self._families[name] = _family_of(functions.fetch(name))
        return sorted(name for name, its in list(self._families.items()) if its == family)


def _family_of(definition: FunctionDef) -> bytes:
    return definition.attr[_FAMILY_ATTRS[0]].s if _FAMILY_ATTRS[0] in definition.attr else b""
