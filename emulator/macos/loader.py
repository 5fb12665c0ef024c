"""Links Apple's plugin with libc++ and with macOS's TensorFlow, which supplies protobuf."""

import os
import pickle
import re
import subprocess
import zlib
from pathlib import Path

import numpy as np

from .. import HOME_VARIABLE, RELEASE_VARIABLE
from . import guest, macho
from .macho import MASK, Library

HOME = Path(os.environ[HOME_VARIABLE])
RELEASE = os.environ[RELEASE_VARIABLE]
RETURN_TRUE = bytes.fromhex("20008052c0035fd6")  # mov w0, #1; ret
PROTOBUF_INITIALIZERS = re.compile("I_000101|generated_message_util")


def _parse(path: Path) -> Library:
    """Parsing takes a second, so the result is kept beside the library."""
    cache = path.with_suffix(f".{zlib.crc32(Path(macho.__file__).read_bytes()):x}.parsed")
    if not cache.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(Library(path)))
        draft.replace(cache)
    return pickle.loads(cache.read_bytes())


class Image:
    def __init__(self, path: Path, slot: int):
        self.path = path
        self.base = guest.BASE + (slot << 28)
        self.library = _parse(path)
        self.segments = [s for s in self.library.segments if s.name != "__LINKEDIT"]
        self.size = self.segments[-1].address + self.segments[-1].size

    def symbol(self, name: str) -> int:
        return self.base + self.library.symbols[name]

    def section(self, name: str) -> range:
        offsets = self.library.sections.get(name, range(0))
        return range(self.base + offsets.start, self.base + offsets.stop)

    def load(self) -> None:
        with self.path.open("rb") as file:
            for segment in self.segments:
                start = self.base + segment.address
                file.seek(segment.file_offset)
                file.readinto(guest.view(start, segment.file_size))
                guest.map_memory(start, segment.size, segment.name == "__TEXT")
        words = np.frombuffer(guest.view(self.base, self.size), np.uint64)
        words[np.array(self.library.rebases) // 8] += np.uint64(self.base)
        for address, name, addend in self.library.bindings:
            words[address // 8] = (resolve(name) + addend) & MASK
        for address, name, addend in self.library.weak_bindings:
            own = name in self.library.symbols and name not in addresses
            words[address // 8] = ((self.symbol(name) if own else resolve(name)) + addend) & MASK

    def initializers(self) -> list[int]:
        if offsets := self.section("__init_offsets"):
            return [self.base + i for i in guest.read(offsets.start, f"{len(offsets) // 4}I")]
        pointers = self.section("__mod_init_func")
        return list(guest.read(pointers.start, f"{len(pointers) // 8}Q"))


plugin = Image(HOME / RELEASE / "tensorflow-plugins/libmetal_plugin.dylib", 1)
libcxx = Image(HOME / "libcxx/lib/libc++.1.0.dylib", 2)
framework = Image(HOME / "framework/tensorflow/libtensorflow_framework.2.dylib", 3)
addresses: dict[str, int] = {}


def resolve(name: str) -> int:
    if name not in addresses:
        owners = [image for image in (libcxx, framework) if name in image.library.exports]
        ours = name in guest.imports or name.startswith("TF_") or guest.is_native(name)
        addresses[name] = owners[0].symbol(name) if owners and not ours else guest.new_stub(name)
    return addresses[name]


def start() -> None:
    """Loads the libraries. Every module that provides imports must have been imported."""
    for image in plugin, libcxx, framework:
        image.load()
    if "__isPlatformVersionAtLeast" in plugin.library.symbols:  # This is the newest macOS.
        guest.write_bytes(plugin.symbol("__isPlatformVersionAtLeast"), RETURN_TRUE)
    names = {framework.base + offset: name for name, offset in framework.library.symbols.items()}
    for function in framework.initializers():
        if PROTOBUF_INITIALIZERS.search(names.get(function, "")):
            guest.call(function)
    for function in plugin.initializers():
        guest.call(function)


def backtrace() -> str:
    """The functions that were running when the last call ended, innermost first."""
    names = []
    for address in guest.backtrace():
        for image in plugin, libcxx, framework:
            if 0 < (offset := address - image.base) < image.size:
                symbols = image.library.symbols.items()
                names.append(max((start, name) for name, start in symbols if start <= offset)[1])
    demangled = subprocess.check_output(["c++filt", "-p"], input="\n".join(names), text=True)
    return "".join(f"    in {name[:160]}\n" for name in demangled.splitlines())
