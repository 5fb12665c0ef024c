"""Where TensorFlow finds plugins. `import tfmetal_compat` asks, so this imports next to nothing."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Iterable, Iterator

FOLDER = "tensorflow-plugins"


def site_folders() -> Iterator[str]:
    """The folders that `import tensorflow` searches, the nearest first. Some may come twice."""
    yield from (str(entry) for entry in sys.path if "site-packages" in str(entry))
    if site.ENABLE_USER_SITE and site.USER_SITE:
        yield site.USER_SITE
    yield from site.getsitepackages()
    import sysconfig

    yield sysconfig.get_path("purelib")
    if _searches_every_scheme():
        for scheme in sysconfig.get_scheme_names():
            paths = sysconfig.get_paths(scheme)
            yield from (paths[name] for name in ("purelib", "platlib") if name in paths)


def libraries(sites: Iterable[str] | None = None) -> Iterator[str]:
    """The plugins in these site folders, or those that TensorFlow would load here."""
    for folder in site_folders() if sites is None else sites:
        try:
            names = sorted(os.listdir(os.path.join(folder, FOLDER)))
        except OSError:
            continue
        for name in names:
            if name.endswith((".dylib", ".so")) or _is_numbered_library(name):
                yield os.path.join(folder, FOLDER, name)
    if sites is None and (extra := os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH")):
        yield extra


def is_metal(library: str) -> bool:
    """Whether it registers the platform METAL, going by its name or its strings."""
    if "metal" in os.path.basename(library).lower():
        return True
    import mmap

    try:
        with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return data.find(b"METAL\0") >= 0
    except (OSError, ValueError):
        return False


def has_metal() -> bool:
    return any(map(is_metal, libraries()))


def _is_numbered_library(name: str) -> bool:
    stem, _, number = name.rpartition(".")
    return stem.endswith(".so") and number.isdecimal()


def _searches_every_scheme() -> bool:
    """From 2.19, TensorFlow also looks outside a virtual environment. Its own code tells."""
    for entry in sys.path:
        try:
            with open(os.path.join(str(entry), "tensorflow", "__init__.py"), "rb") as file:
                return b"get_scheme_names" in file.read()
        except OSError:
            continue
    return False
