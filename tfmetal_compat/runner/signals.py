"""Makes each signal that is sent to `run` reach the script exactly once."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FORWARDED = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)

# Ctrl-C goes to the whole process group, and `kill` to one process; a handler cannot tell which.
# This member of the group keeps signals blocked, and says whether it got one too. It also ends
# the script if `run` is killed outright.
_WITNESS = """
import os, signal, sys
while asked := os.read(0, 1):
    pending = asked[0] in signal.sigpending()
    if pending:
        signal.sigwait([asked[0]])
    os.write(1, bytes([pending]))
os.kill(int(sys.argv[1]), signal.SIGKILL)
"""


@contextlib.contextmanager
def forwarded_to(script: subprocess.Popen[bytes]) -> Iterator[list[int]]:
    """Yields a list that collects the signals which ask the job to stop."""
    stops: list[int] = []
    # The script has inherited what `nohup` or `&` ignores, but may set a handler of its own.
    ignored = {number for number in _FORWARDED if signal.getsignal(number) == signal.SIG_IGN}

    def forward(number: int, frame: object) -> None:
        if number in _STOPPING and number not in ignored:
            stops.append(number)
        if not _reached(witness, number):
            script.send_signal(number)

    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
    try:
        before = {number: signal.signal(number, forward) for number in _FORWARDED}
        witness = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WITNESS, str(script.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with witness:
        try:
            yield stops
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            witness.kill()


def _reached(witness: subprocess.Popen[bytes], number: int) -> bool:
    assert witness.stdin is not None and witness.stdout is not None
    time.sleep(0.02)  # A signal to a group reaches its members one after another.
    try:
        os.write(witness.stdin.fileno(), bytes([number]))
        return os.read(witness.stdout.fileno(), 1) == b"\1"
    except OSError:
        return False


def die_of(number: int) -> None:
    """Ends this process as the script ended, so that a shell reacts as it would have."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
