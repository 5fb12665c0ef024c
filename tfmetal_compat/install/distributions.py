"""Installed distributions, read from their metadata folders."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from packaging.version import InvalidVersion, Version


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


class Distribution:
    """One `.dist-info` or `.egg-info` folder. Missing or damaged files read as empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.site = path.parent
        self.name = normalized(path.stem.partition("-")[0])

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @cached_property
    def version(self) -> str:
        in_name = self.path.stem.split("-")[1:2]
        return next(iter(self._fields("Version") or in_name), "unknown")

    @property
    def release(self) -> tuple[int, ...]:
        """The version's numbers; empty if it has none."""
        version = parse_version(self.version)
        return version.release if version else ()

    @property
    def requires(self) -> list[str]:
        return self._fields("Requires-Dist")

    @property
    def installer(self) -> str:
        return self._read("INSTALLER").strip()

    @property
    def tags(self) -> list[str]:
        """The wheel's tags, such as "cp311-cp311-macosx_12_0_arm64"."""
        return re.findall(r"^Tag: *(\S+)", self._read("WHEEL"), re.MULTILINE)

    @cached_property
    def files(self) -> dict[str, int | None]:
        """The size that each file had when it was installed, by relative path."""
        rows = csv.reader(self._read("RECORD").replace("\0", "").splitlines())
        return {
            row[0]: int(row[2]) if row[2].isdecimal() else None for row in rows if len(row) == 3
        }

    def share_intact(self) -> float:
        """The share of its files that nothing has removed or overwritten, going by size."""
        sizes = {name: size for name, size in self.files.items() if size and "-info/" not in name}
        sample = list(sizes)[:: len(sizes) // 2000 + 1]
        return sum(file_size(self.site / name) == sizes[name] for name in sample) / (
            len(sample) or 1
        )

    def _fields(self, field: str) -> list[str]:
        return re.findall(rf"^{field}: *(.*\S)", self._header, re.MULTILINE)

    @cached_property
    def _header(self) -> str:
        return (self._read("METADATA") or self._read("PKG-INFO")).partition("\n\n")[0]

    def _read(self, name: str) -> str:
        try:
            return (self.path / name).read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            return ""


def file_size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def scan(sites: Iterable[Path]) -> list[Distribution]:
    """The distributions in these folders, in the order in which Python looks."""
    found = []
    for site in sites:
        try:
            names = sorted(os.listdir(site))
        except OSError:
            continue
        found += [Distribution(site / n) for n in names if n.endswith((".dist-info", ".egg-info"))]
    return found


def in_effect(rivals: list[Distribution]) -> Distribution | None:
    """Of distributions that install the same files, the one whose files Python finds.

    One folder can hold several: `pip install --target --upgrade` leaves the old metadata behind,
    and pip lets two distributions overwrite each other.
    """
    nearest = [rival for rival in rivals if rival.site == rivals[0].site]
    if len(nearest) < 2:
        return nearest[0] if nearest else None
    return max(nearest, key=lambda rival: (rival.share_intact(), rival.path.lstat().st_mtime))
