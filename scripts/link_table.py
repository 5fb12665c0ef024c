"""Regenerates the version table from the macOS wheels on the package index.

    python scripts/link_table.py            # rewrites data/plugin-links.json and docs/doctor.md
    python scripts/link_table.py --check    # only says whether they are current

The first run downloads about 5 GB into the cache folder. It needs pip and macholib.
"""

from __future__ import annotations

import argparse
import itertools
import json
import re
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from packaging.version import Version  # noqa: E402

from scripts import link_model, macos_wheels  # noqa: E402
from tfmetal_compat._core.files import write_atomically  # noqa: E402
from tfmetal_compat.install.links import TABLE, series_range  # noqa: E402

DOCS = ROOT / "docs" / "doctor.md"
PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
OLDEST_PLUGIN, OLDEST_TENSORFLOW = "0.6.0", "2.10.0"
_DOCS_TABLE = re.compile(r"(?<=<!-- version table -->\n).*(?=<!-- end of table -->)", re.DOTALL)


def releases(name: str, oldest: str) -> dict[str, list[str]]:
    """The Pythons for which each release has a wheel."""
    found: dict[str, list[str]] = {}
    for python in PYTHONS:
        for version in macos_wheels.releases(name, python):
            if Version(version) >= Version(oldest):
                found.setdefault(version, []).append(python)
    return dict(sorted(found.items(), key=lambda item: Version(item[0])))


def fetch(name: str, version: str, pythons: list[str]) -> Path:
    python = macos_wheels.PYTHON if macos_wheels.PYTHON in pythons else pythons[-1]
    return macos_wheels.download(name, version, python)


def build() -> dict[str, Any]:
    plugins, images, tensorflows = {}, {}, {}
    for version, pythons in releases("tensorflow-metal", OLDEST_PLUGIN).items():
        images[version] = link_model.read_plugin(fetch("tensorflow-metal", version, pythons))
        minimum = images[version].minimum_macos
        plugins[version] = {"pythons": pythons, "minimum_macos": minimum, "load_errors": {}}
    offers = {
        name: releases(name, OLDEST_TENSORFLOW) for name in ("tensorflow", "tensorflow-macos")
    }
    for version in sorted({each for offer in offers.values() for each in offer}, key=Version):
        print(f"TensorFlow {version}", file=sys.stderr)
        # Where both names exist, one is a stub without libraries.
        for name in (name for name, offer in offers.items() if version in offer):
            libraries = link_model.read_tensorflow(fetch(name, version, offers[name][version]))
            if libraries:
                tensorflows[version] = {"distribution": name, "pythons": offers[name][version]}
                for plugin, image in images.items():
                    plugins[plugin]["load_errors"][version] = link_model.load_error(
                        image, libraries
                    )
                break
    return {"format": 1, "plugins": plugins, "tensorflow": tensorflows}


def as_markdown(table: dict[str, Any]) -> str:
    lines = [
        "| tensorflow-metal | Python | TensorFlow | On import |",
        "|---|---|---|---|",
    ]
    for plugin, facts in reversed(table["plugins"].items()):
        head = f"{plugin} | {series_range(facts['pythons'])}"
        for error, run in itertools.groupby(facts["load_errors"].items(), key=lambda item: item[1]):
            versions = series_range([version for version, _ in run])
            lines.append(f"| {head} | {versions} | {f'`{error}`' if error else '**loads**'} |")
            head = " | "
    return "\n".join(lines) + "\n"


def docs_with(table: dict[str, Any]) -> str:
    return _DOCS_TABLE.sub(lambda _: as_markdown(table), DOCS.read_text(encoding="utf-8"))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--check", action="store_true", help="change nothing; exit 1 if stale")
    check = parser.parse_args().check
    table = build()
    texts = {TABLE: json.dumps(table, indent=1) + "\n", DOCS: docs_with(table)}
    stale = [path for path, text in texts.items() if not path.exists() or path.read_text() != text]
    for path in stale:
        print(f"{path.relative_to(ROOT)} {'is out of date' if check else 'rewritten'}")
        if not check:
            write_atomically(path, texts[path])
    return int(check and bool(stale))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (macos_wheels.Unreachable, macos_wheels.NotFound) as error:
        sys.exit(f"Cannot fetch the wheels: {error}")
