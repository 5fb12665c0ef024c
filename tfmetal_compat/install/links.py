"""Which plugin release loads with which TensorFlow: the table in data/plugin-links.json."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from tfmetal_compat.install.distributions import parse_version

TABLE = Path(__file__).resolve().parent.parent / "data" / "plugin-links.json"


class Pair(NamedTuple):
    plugin: str
    tensorflow: str
    error: str | None  # What macOS's loader says; None if the pair links.

    @property
    def distribution(self) -> str:
        """The distribution that holds this TensorFlow on Apple silicon."""
        return _table()["tensorflow"][self.tensorflow]["distribution"]

    @property
    def pythons(self) -> list[str]:
        """The Pythons for which both have a wheel."""
        others = _table()["tensorflow"][self.tensorflow]["pythons"]
        return [each for each in _table()["plugins"][self.plugin]["pythons"] if each in others]

    @property
    def requirements(self) -> list[str]:
        return [f"{self.distribution}=={self.tensorflow}", f"tensorflow-metal=={self.plugin}"]


@cache
def pairs() -> list[Pair]:
    """Every pair, oldest first."""
    return [
        Pair(plugin, tensorflow, error)
        for plugin, facts in _table()["plugins"].items()
        for tensorflow, error in facts["load_errors"].items()
    ]


def find(plugin: str, tensorflow: str) -> Pair | None:
    """The table's word on a pair, or None. An unlisted patch release goes by its series."""
    plugin_version, wanted = parse_version(plugin), parse_version(tensorflow)
    if plugin_version is None or wanted is None or wanted.is_devrelease:
        return None
    row = [pair for pair in pairs() if pair.plugin == plugin_version.public]
    series = [pair for pair in row if series_of(pair.tensorflow) == wanted.release[:2]]
    exact = [pair for pair in series if pair.tensorflow == wanted.base_version]
    return (exact or series)[-1] if series else None


def newest_working() -> Pair:
    return [pair for pair in pairs() if pair.error is None][-1]


def pythons() -> list[str]:
    """The Pythons on which some pair works, oldest first."""
    found = {each for pair in pairs() if pair.error is None for each in pair.pythons}
    return sorted(found, key=Version)


def minimum_macos(plugin: str) -> str | None:
    return _table()["plugins"].get(plugin, {}).get("minimum_macos")


def tensorflow_range(plugin: str) -> str:
    """The TensorFlows with which this plugin loads, such as "2.12 to 2.17"."""
    return series_range([p.tensorflow for p in pairs() if p.plugin == plugin and not p.error])


def series_range(versions: list[str]) -> str:
    """Such as "2.10 or 2.14 to 2.19"."""
    runs: list[list[tuple[int, ...]]] = []
    for major, minor in sorted(set(map(series_of, versions))):
        if not runs or runs[-1][-1] != (major, minor - 1):
            runs.append([])
        runs[-1].append((major, minor))
    ends = [dict.fromkeys([run[0], run[-1]]) for run in runs]
    return " or ".join(" to ".join(f"{major}.{minor}" for major, minor in each) for each in ends)


def series_of(version: str) -> tuple[int, ...]:
    return Version(version).release[:2]


@cache
def _table() -> dict[str, Any]:
    return json.loads(TABLE.read_text(encoding="utf-8"))
