"""Reads what an arm64 Mach-O library links to, exports and imports."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from macholib import mach_o
from macholib.MachO import MachO, MachOHeader

_SYMBOL = struct.Struct("<IBBHQ")  # nlist_64: name, type, section, description, value
_SET_SYMBOL = 0x40
_NUMBERS_AFTER = {0x20: 1, 0x60: 1, 0x70: 1, 0x80: 1, 0xA0: 1, 0xC0: 2}  # LEB128, by bind opcode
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
    imports: list[Import]  # In the order in which the loader binds them.
    minimum_macos: str | None
    install_name: str | None  # The name by which others find it once it is loaded.


def read(path: Path) -> Image:
    headers = MachO(str(path), allow_unknown_load_commands=True).headers
    header = next(h for h in headers if mach_o.CPU_TYPE_NAMES[h.header.cputype] == "ARM64")
    commands = {load.cmd: command for load, command, _ in header.commands}
    libraries = _paths(header, _DEPENDENCIES)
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
        if info := commands.get(mach_o.LC_DYLD_INFO_ONLY):
            streams = [(info.bind_off, info.bind_size), (info.lazy_bind_off, info.lazy_bind_size)]
            opcodes = b"".join(
                data[header.offset + at : header.offset + at + n] for at, n in streams
            )
            order = {name: rank for rank, name in enumerate(dict.fromkeys(_bound(opcodes)))}
            undefined.sort(key=lambda symbol: order.get(symbol[0], len(order)))
    by_ordinal = dict(enumerate(libraries, 1)) if header.header.flags & mach_o.MH_TWOLEVEL else {}
    imports = [
        Import(name, by_ordinal.get(description >> 8), bool(description & mach_o.N_WEAK_REF))
        for name, description in undefined
    ]
    build = commands.get(mach_o.LC_BUILD_VERSION)
    minimum = build and f"{build.minos >> 16}.{build.minos >> 8 & 0xFF}"
    install_name = next(iter(_paths(header, (mach_o.LC_ID_DYLIB,))), None)
    return Image(libraries, exports, imports, minimum, install_name)


def _bound(opcodes: bytes) -> Iterator[str]:
    """The symbols that a stream of bind opcodes names."""
    at = 0
    while at < len(opcodes):
        opcode, at = opcodes[at] & 0xF0, at + 1
        if opcode == _SET_SYMBOL:
            end = opcodes.index(0, at)
            yield opcodes[at:end].decode()
            at = end + 1
        for _ in range(_NUMBERS_AFTER.get(opcode, 0)):
            while opcodes[at] & 0x80:
                at += 1
            at += 1


def _paths(header: MachOHeader, kinds: tuple[int, ...]) -> list[str]:
    found = (data for load, _, data in header.commands if load.cmd in kinds)
    return [data.partition(b"\0")[0].decode() for data in found]
