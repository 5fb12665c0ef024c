"""Sequences of 64-bit numbers and counted strings. device/channel.h is the other end."""

import struct

NUMBER = struct.Struct("<q")


def pack(*items) -> bytes:
    """Packs numbers, strings and bytes. A list is its length and then its items."""
    parts = []
    for item in items:
        if isinstance(item, int):
            parts.append(NUMBER.pack(item))
        elif isinstance(item, list):
            parts.append(pack(len(item), *item))
        elif isinstance(item, tuple):
            parts.append(pack(*item))
        else:
            data = item.encode(errors="replace") if isinstance(item, str) else item
            parts += [NUMBER.pack(len(data)), data]
    return b"".join(parts)


class Reader:
    def __init__(self, data: bytes):
        self.source = data
        self.position = 0

    def number(self) -> int:
        self.position += NUMBER.size
        return NUMBER.unpack_from(self.source, self.position - NUMBER.size)[0]

    def data(self) -> bytes:
        size = self.number()
        self.position += size
        return self.source[self.position - size : self.position]

    def text(self) -> str:
        return self.data().decode()

    def list_of(self, read) -> list:
        return [read() for _ in range(self.number())]
