"""Reads what an arm64 Mach-O library links to, exports and imports."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path
from typing import NamedTuple

from macholib import mach_o
from macholib.MachO import MachO

_SYMBOL = struct.Struct("<IBBHQ")  # nlist_64: name, type, section, description, value
_DEPENDENCIES = (
    mach_o.LC_LOAD_DYLIB,
    mach_o.LC_LOAD_WEAK_DYLIB,
    mach_o.LC_REEXPORT_DYLIB,
    mach_o.LC_LOAD_UPWARD_DYLIB,
)


class Import(NamedTuple):
    symbol: str
    library: str | None  # The library that must export it; None for a flat lookup.
    weak: bool  # The library loads without it.


class Image(NamedTuple):
    libraries: list[str]
    exports: frozenset[str]
    imports: list[Import]
    minimum_macos: str | None


def read(path: Path) -> Image:
    headers = MachO(str(path), allow_unknown_load_commands=True).headers
    header = next(h for h in headers if mach_o.CPU_TYPE_NAMES[h.header.cputype] == "ARM64")
    commands = {load.cmd: command for load, command, _ in header.commands}
    libraries = [
        data.partition(b"\0")[0].decode()
        for load, _, data in header.commands
        if load.cmd in _DEPENDENCIES
    ]
    table, ranges = commands[mach_o.LC_SYMTAB], commands[mach_o.LC_DYSYMTAB]
    # macholib's own SymbolTable makes an object of every local symbol, and there are millions.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def symbols(first: int, count: int) -> list[tuple[str, int]]:
            start = header.offset + table.symoff + first * _SYMBOL.size
            names = header.offset + table.stroff
            entries = _SYMBOL.iter_unpack(data[start : start + count * _SYMBOL.size])
            return [
                (data[names + at : data.find(b"\0", names + at)].decode(), description)
                for at, _, _, description, _ in entries
            ]

        exports = frozenset(name for name, _ in symbols(ranges.iextdefsym, ranges.nextdefsym))
        undefined = symbols(ranges.iundefsym, ranges.nundefsym)
    by_ordinal = dict(enumerate(libraries, 1)) if header.header.flags & mach_o.MH_TWOLEVEL else {}
    imports = [
        Import(name, by_ordinal.get(description >> 8), bool(description & mach_o.N_WEAK_REF))
        for name, description in undefined
    ]
    build = commands.get(mach_o.LC_BUILD_VERSION)
    minimum = build and f"{build.minos >> 16}.{build.minos >> 8 & 0xFF}"
    return Image(libraries, exports, imports, minimum)
