"""An environment's TensorFlow and Metal plugins: this process's, or those in another folder."""

from __future__ import annotations

import os
import re
import sys
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tfmetal_compat.errors import InputError
from tfmetal_compat.install import environment, links
from tfmetal_compat.install.distributions import Distribution, file_size, in_effect, scan

METAL_DISTRIBUTIONS = (environment.APPLE_PLUGIN, *environment.COMMUNITY_PLUGINS)
PLUGIN_NAME = "libmetal_plugin"
_FIRST_MACOS_STUB = (2, 15, 1)  # From here on tensorflow-macos only depends on tensorflow.


class Plugin(NamedTuple):
    """One copy of libmetal_plugin."""

    path: Path
    owner: Distribution | None

    def __str__(self) -> str:
        return f"{self.owner} ({self.path})" if self.owner else str(self.path)

    @property
    def is_apples(self) -> bool:
        return self.owner is not None and self.owner.name == environment.APPLE_PLUGIN

    @property
    def is_altered(self) -> bool:
        """Whether the file is gone, or is not the one that was installed."""
        name = f"{environment.PLUGIN_FOLDER}/{self.path.name}"
        recorded = self.owner.files.get(name) if self.owner else None
        return recorded is not None and recorded != file_size(self.path)


class Inventory:
    """Without `folder`, the environment of this process."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        sites = [folder] if folder else [Path(os.path.abspath(entry)) for entry in sys.path]
        self.distributions = scan(dict.fromkeys(sites))

    def find(self, *names: str) -> Distribution | None:
        return in_effect([each for each in self.distributions if each.name in names])

    @cached_property
    def tensorflows(self) -> list[Distribution]:
        """Every distribution that claims to be TensorFlow, stubs included."""
        found = filter(None, map(self.find, environment.TENSORFLOW_DISTRIBUTIONS))
        return sorted(found, key=self.distributions.index)

    @cached_property
    def tensorflow(self) -> Distribution | None:
        """The one that `import tensorflow` runs."""
        if len(self.tensorflows) == 1:
            return self.tensorflows[0]
        return in_effect([d for d in self.tensorflows if not is_stub(d)] or self.tensorflows)

    @cached_property
    def plugins(self) -> list[Plugin]:
        """Every copy of the Metal plugin that TensorFlow would load, the best one first."""
        libraries = environment.plugin_libraries([self.folder] if self.folder else None)
        suffixes = (".dylib",) if self.folder else (".dylib", ".so")
        distinct = {
            os.path.realpath(path): path
            for path in reversed(libraries)
            if path.name.startswith(PLUGIN_NAME) and path.suffix in suffixes
        }
        return sorted(map(self.plugin_at, reversed(distinct.values())), key=self._rank)

    @cached_property
    def plugin(self) -> Plugin | None:
        """The best copy; or, if only its metadata is left, where that copy should be."""
        owner = self.find(*METAL_DISTRIBUTIONS)
        if self.plugins or owner is None:
            return next(iter(self.plugins), None)
        return Plugin(owner.site / environment.PLUGIN_FOLDER / f"{PLUGIN_NAME}.dylib", owner)

    @cached_property
    def python(self) -> str | None:
        """Such as "3.11". Another folder's is told by its wheels' tags, or else by its path."""
        if self.folder is None:
            return f"{sys.version_info.major}.{sys.version_info.minor}"
        clues = " ".join([*self.tags, str(self.folder)])
        match = re.search(r"(?:\bcp3(?=\d+-cp3)|/python3\.)(\d+)", clues)
        return f"3.{match[1]}" if match else None

    @property
    def tags(self) -> list[str]:
        """The wheel tags of the distributions that hold native code."""
        native = [self.tensorflow, self.find(*METAL_DISTRIBUTIONS), self.find("numpy")]
        return [tag for each in native if each for tag in each.tags]

    def plugin_at(self, path: Path) -> Plugin:
        site = Path(os.path.abspath(path)).parent.parent
        claims = [d for d in self.distributions if d.site == site and d.name in METAL_DISTRIBUTIONS]
        # No distribution installs a renamed duplicate, such as "libmetal_plugin 2.dylib".
        return Plugin(path, in_effect(claims) if path.stem == PLUGIN_NAME else None)

    def pair(self, plugin: Plugin) -> links.Pair | None:
        """What the table says of this copy with this TensorFlow."""
        if plugin.owner is None or not plugin.is_apples or self.tensorflow is None:
            return None
        return links.find(plugin.owner.version, self.tensorflow.version)

    def _rank(self, plugin: Plugin) -> tuple[bool, ...]:
        pair = self.pair(plugin)
        beside = self.tensorflow is not None and self.tensorflow.site in plugin.path.parents
        return (
            pair is not None and pair.error is not None,
            not beside,
            plugin.path.stem != PLUGIN_NAME,
        )


def is_stub(distribution: Distribution) -> bool:
    """Whether this TensorFlow distribution holds no code, and only pulls in another."""
    if distribution.name == "tensorflow-macos":
        return distribution.release >= _FIRST_MACOS_STUB
    return bool(distribution.files) and "tensorflow/__init__.py" not in distribution.files


def site_folder(given: str) -> Path:
    """The folder of packages that the user means: `given`, or the one inside an environment."""
    folder = Path(os.path.abspath(os.path.expanduser(given)))
    if not given or not os.path.isdir(folder):
        raise InputError(f"{given!r} is not a folder.")
    if not os.access(folder, os.R_OK | os.X_OK):
        raise InputError(f"Cannot read the folder {given!r}.")
    if scan([folder]):
        return folder
    inner = [*folder.glob("lib/python*/site-packages"), *folder.glob("site-packages")]
    return min((path for path in inner if not path.parent.is_symlink()), default=folder)
