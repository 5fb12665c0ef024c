"""Recognizes a library that was cut short: loading one can kill the process."""

from __future__ import annotations

import struct
from pathlib import Path

_LC_SEGMENT_64 = 0x19


def is_truncated(path: Path) -> bool:
    """Whether a 64-bit Mach-O or ELF file ends before its own header says that it does."""
    try:
        with path.open("rb") as file:
            head = file.read(1 << 16)
        length = _LENGTHS.get(head[:4])
        return length is not None and length(head) > path.stat().st_size
    except struct.error:
        return True
    except OSError:
        return False


def _mach_o_length(head: bytes) -> int:
    position, end = 32, 0
    for _ in range(min(struct.unpack_from("<I", head, 16)[0], 64)):  # Segments come first.
        command, size = struct.unpack_from("<II", head, position)
        if command == _LC_SEGMENT_64:
            end = max(end, sum(struct.unpack_from("<QQ", head, position + 40)))
        position += size
    return end


def _elf_length(head: bytes) -> int:
    section_table, entry_size, entries = struct.unpack_from("<Q10xHH", head, 40)
    return section_table + entry_size * entries


_LENGTHS = {b"\xcf\xfa\xed\xfe": _mach_o_length, b"\x7fELF": _elf_length}
