"""The emulated process: its memory, calls into it, and calls out of it to Python."""

import ctypes
import functools
import os
import struct
from collections.abc import Callable

from .. import BUILD_VARIABLE
from .errors import Abort, Unmodelled

BASE, SIZE = 1 << 40, 1 << 33
STUB_SIZE = 64
MASK = 2**64 - 1
Word = ctypes.c_uint64


class Registers(ctypes.Structure):
    _fields_ = [("x", Word * 8), ("d", Word * 4)]
    _fields_ += [(name, Word) for name in ("sp", "fp", "lr", "pc", "jump")]


_cpu = ctypes.CDLL(os.path.join(os.environ[BUILD_VARIABLE], "libcpu.so"))
_cpu.cpu_call.argtypes, _cpu.cpu_call.restype = [Word], ctypes.c_char_p
_cpu.cpu_allocate.argtypes, _cpu.cpu_allocate.restype = [Word], Word
_cpu.cpu_free.argtypes = [Word]
_cpu.cpu_map.argtypes = [Word, Word, ctypes.c_bool]
allocate, free, map_memory = _cpu.cpu_allocate, _cpu.cpu_free, _cpu.cpu_map

registers = Registers.in_dll(_cpu, "registers")
x = memoryview(registers.x).cast("B").cast("Q")

imports: dict[str, Callable[[], int]] = {}  # What Python provides, by symbol.
stub_names: dict[int, str] = {}
_raised: list[Exception] = []


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _on_import(stub: int) -> None:
    try:
        name = stub_names[stub]
        if name not in imports:
            raise Unmodelled(f"the function {name}")
        x[0] = (imports[name]() or 0) & MASK
    except Exception as error:
        _raised.append(error)
        registers.jump = BASE  # Where every call ends.


_first_stub = _cpu.cpu_open(Word(BASE), Word(SIZE), _on_import)
if not _first_stub:
    raise OSError("cannot set up the emulated processor")
_memory = memoryview((ctypes.c_char * SIZE).from_address(BASE)).cast("B")


def is_native(name: str) -> bool:
    return bool(_cpu.cpu_native(name.encode()))


def new_stub(name: str) -> int:
    """An address at which the guest can call the imported function `name`."""
    stub = _cpu.cpu_native(name.encode())
    if not stub:
        stub = _first_stub + len(stub_names)
        stub_names[stub] = name
    return BASE + stub * STUB_SIZE


def stub_name(address: int) -> str | None:
    return stub_names.get((address - BASE) // STUB_SIZE)


def call(function: int, *arguments: int) -> int:
    """Runs a guest function. An exception in an import abandons it, and is raised here."""
    for i, argument in enumerate(arguments):
        x[i] = argument & MASK
    crash = _cpu.cpu_call(function)
    if _raised:
        raise _raised.pop()
    if crash:
        raise Abort(f"Apple's code crashed: {crash.decode()}")
    return x[0]


def continue_in(function: int, *arguments: int) -> int:
    """For an import to return: a tail call to a guest function."""
    registers.jump = function
    for i, argument in enumerate(arguments):
        x[i] = argument & MASK
    return x[0]


def backtrace() -> list[int]:
    """The return addresses on the stack when the last call ended."""
    addresses, frame = [registers.pc, registers.lr], registers.fp
    while BASE < frame < BASE + SIZE and len(addresses) < 8:
        frame, address = read(frame, "QQ")
        addresses.append(address)
    return addresses


def view(address: int, size: int) -> memoryview:
    if size and not BASE <= address <= BASE + SIZE - size:
        raise Abort(f"Apple's code crashed: it passed the wild pointer {address:#x}")
    return _memory[address - BASE : address - BASE + size]


def read(address: int, layout: str) -> tuple:
    return struct.unpack(layout, view(address, struct.calcsize(layout)))


def write(address: int, layout: str, *values) -> None:
    write_bytes(address, struct.pack(layout, *values))


def write_bytes(address: int, data: bytes) -> None:
    view(address, len(data))[:] = data


def word(address: int) -> int:
    return read(address, "Q")[0]


def string(address: int) -> str:
    view(address, 1)
    return ctypes.string_at(address).decode("latin1")


def put(data: bytes | str) -> int:
    """A copy on the guest's heap, with a zero after it."""
    data = data.encode("latin1") if isinstance(data, str) else data
    address = allocate(len(data) + 1)
    write_bytes(address, data)
    return address


lasting_string = functools.cache(put)  # For results that the guest never frees.


def signed(value: int) -> int:
    return value - (value >> 63 << 64)
