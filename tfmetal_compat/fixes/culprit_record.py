"""The culprits that `parity-check --fix` recorded, which the fix cpu-fallback routes around.

A record belongs to one chip, one TensorFlow and one plugin, and to one set of simulated faults or
none. Nothing here loads TensorFlow or NumPy.
"""

from __future__ import annotations

import contextlib
import glob
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfmetal_compat._core import cache, settings
from tfmetal_compat._process import environments, workers
from tfmetal_compat.errors import InputError, UnavailableError
from tfmetal_compat.install import environment

if TYPE_CHECKING:
    from tfmetal_compat.parity.results import Culprit, Report

FORMAT = 1
_FOLDER = "culprits"
ROUTES = {
    "import": "left to the fix that already cures it",
    "reroute": "sent to our kernel if there is one, or else to the CPU",
    "unfuse": "kept from being fused",
    "cpu": "sent to the CPU",
}


@dataclass(frozen=True)
class Entry:
    ops: tuple[str, ...]
    route: str
    condition: str = ""

    @property
    def name(self) -> str:
        return " + ".join(self.ops)


@dataclass(frozen=True)
class Record:
    file: str
    identity: dict[str, object]
    entries: list[Entry]
    applies: bool


def load() -> list[Entry]:
    """What applies in this process."""
    return next((record.entries for record in records() if record.applies), [])


def records() -> list[Record]:
    """The record that applies here, and those that this Python environment has outgrown."""
    roots = dict.fromkeys([cache.lasting_root(), cache.root()])  # Release 0.1.0 used the cache.
    paths = [path for root in roots for path in sorted(glob.glob(_pattern(root)))]
    if not paths:
        return []
    found, identity = [], _identity()
    for file in paths:
        stored = cache.read_json(file) or {}
        theirs = stored.get("identity")
        if stored.get("format") != FORMAT or not isinstance(theirs, dict):
            continue
        ours = stored.get("prefix") == sys.prefix
        if theirs == identity or (ours and theirs.get("simulated") == identity["simulated"]):
            found.append(Record(file, theirs, _entries(stored), applies=theirs == identity))
    return found


def add(report: Report, env: Mapping[str, str] | None = None) -> list[Entry]:
    """Records the report's culprits for the device of `env`, and returns the whole record.

    What is still wrong with the fixes on moves to a plainer route.
    """
    return in_environment(env, "_add_here", report.culprits, report.with_fixes)


def clear() -> list[Record]:
    """Removes what `records` lists, and returns it."""
    found = records()
    for record in found:
        try:
            Path(record.file).unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"Cannot remove {error.filename}: {error.strerror}.") from error
    return found


def in_environment(env: Mapping[str, str] | None, function: str, *arguments: object) -> Any:
    """Calls a function of this module in a process that sees the plugins of `env`."""
    outcome = workers.call(
        f"{__name__}:{function}",
        *arguments,
        timeout=120,
        env=environments.for_child(env, fixes=False),
    )
    if not outcome.ok:
        raise outcome.error or UnavailableError(f"Cannot reach the record: {outcome.message}.")
    return outcome.value


def _add_here(culprits: list[Culprit], with_fixes: bool) -> list[Entry]:
    identity = _identity()
    file = str(cache.lasting_root() / _FOLDER / f"{environment.digest(identity)}.json")
    with cache.lock(_FOLDER, timeout=60):
        before = {entry.ops: entry for entry in load()}
        entries = dict(before)
        for culprit in filter(lambda culprit: culprit.ops, culprits):
            ops = tuple(culprit.ops)
            route = _route(culprit, before.get(ops), with_fixes)
            entries[ops] = Entry(ops, route, culprit.condition)
        stored = {
            "format": FORMAT,
            "identity": identity,
            "prefix": sys.prefix,
            "culprits": [vars(entry) for entry in entries.values()],
        }
        if entries and not cache.write_json(file, stored):
            raise InputError(
                f"Cannot write the record in {cache.lasting_root()}. "
                f"Set {settings.CACHE} to a writable folder."
            )
    return list(entries.values())


def _pattern(root: Path) -> str:
    return f"{glob.escape(str(root / _FOLDER))}/*.json"


def _route(culprit: Culprit, earlier: Entry | None, with_fixes: bool) -> str:
    if earlier and earlier.route != "import":  # It may be this very route that cures it.
        return "cpu" if with_fixes else earlier.route
    if culprit.cured:
        return "import"
    return "reroute" if len(culprit.ops) == 1 else "unfuse"


def _identity() -> dict[str, object]:
    return {**environment.device_identity(), "simulated_faults": settings.simulated_faults()}


def _entries(stored: dict[str, Any]) -> list[Entry]:
    entries = []
    listed = stored.get("culprits")
    for item in listed if isinstance(listed, list) else ():
        with contextlib.suppress(KeyError, TypeError):
            ops, route = item["ops"], item["route"]
            named = isinstance(ops, list) and ops and all(isinstance(op, str) for op in ops)
            if named and route in ROUTES:
                entries.append(Entry(tuple(ops), route, str(item.get("condition", ""))))
    return entries
