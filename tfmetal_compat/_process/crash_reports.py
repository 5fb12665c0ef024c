"""Keeps a crash that we provoke from writing a core file or opening macOS's crash dialog."""

from __future__ import annotations

import ctypes
import resource
import signal
import sys

SIGNALS = (
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGABRT,
    signal.SIGILL,
    signal.SIGFPE,
    signal.SIGTRAP,
)
# macOS reports each process that dies of such a signal, whatever its limit on core files.
EXITS_INSTEAD = sys.platform == "darwin"


def suppress() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if EXITS_INSTEAD:
        exit_at_a_crash()


def exit_at_a_crash() -> None:
    """The handler is C's `_exit`, so the exit code is the signal's number."""
    libc = ctypes.CDLL(None)
    for number in SIGNALS:
        libc.signal(number, libc._exit)


def as_signal(code: int) -> int:
    """The exit code of a process that called `suppress`, as it would have been without."""
    return -code if EXITS_INSTEAD and code in SIGNALS else code
