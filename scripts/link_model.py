"""Predicts whether macOS's loader accepts a plugin in a process that has imported TensorFlow.

A library that the plugin needs must be loaded already, under that install name. Every import binds
at load. One that names a library must be exported by that very library. A flat one is looked up in
TensorFlow's dylibs, but not in its Python extension, which is loaded locally.
"""

from __future__ import annotations

import gzip
import json
import re
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from scripts import macho, macos_wheels

# Each dylib is in the wheel under several names; these are the ones that get loaded.
_TENSORFLOW_IMAGES = re.compile(
    r"tensorflow/(libtensorflow_\w+\.2\.dylib|python/_pywrap_tensorflow_internal\.so"
    r"|python/lib_pywrap_tensorflow_common\.dylib)"
)
_SYSTEM_SYMBOLS = ("_objc_",)  # Looked up flat, and found in macOS itself.


class Library(NamedTuple):
    file: str
    install_name: str | None
    exports: frozenset[str]


def read_plugin(wheel: Path) -> macho.Image:
    member = "tensorflow-plugins/libmetal_plugin.dylib"
    with tempfile.TemporaryDirectory() as folder:
        return macho.read(macos_wheels.unpack(wheel, [member], Path(folder)) / member)


def read_tensorflow(wheel: Path) -> list[Library]:
    """The libraries that `import tensorflow` loads; none for a stub wheel."""
    memo = wheel.with_suffix(".libraries.json.gz")
    if not memo.exists():
        found = []
        with zipfile.ZipFile(wheel) as archive:
            for member in filter(_TENSORFLOW_IMAGES.fullmatch, archive.namelist()):
                with tempfile.TemporaryDirectory() as folder:
                    image = macho.read(Path(archive.extract(member, folder)))
                found.append([member, image.install_name, list(image.exports)])
        draft = memo.with_suffix(".tmp")
        draft.write_bytes(gzip.compress(json.dumps(found).encode(), 1))
        draft.rename(memo)
    stored = json.loads(gzip.decompress(memo.read_bytes()))
    return [Library(file, name, frozenset(symbols)) for file, name, symbols in stored]


def load_error(plugin: macho.Image, tensorflow: list[Library]) -> str | None:
    """The loader's complaint, or None if the plugin links."""
    named = {library.install_name: library.exports for library in tensorflow}
    for path in plugin.libraries:
        if path.startswith("@") and path not in named:
            return f"Library not loaded: {path}"
    dylibs = [library.exports for library in tensorflow if library.file.endswith(".dylib")]
    for symbol, library, _ in (item for item in plugin.imports if not item.weak):
        if library and library in named and symbol not in named[library]:
            return f"Symbol not found: {symbol}"
        found = symbol.startswith(_SYSTEM_SYMBOLS) or any(symbol in each for each in dylibs)
        if library is None and not found:
            return f"symbol not found in flat namespace '{symbol}'"
    return None
