"""Passes the script's standard error on, and keeps its end: a native crash leaves nothing else."""

from __future__ import annotations

import os
import select
import subprocess
import sys
import threading

_TAIL_BYTES = 6000
# More than a pipe holds: what is left to read once the script has ended.
_LAST_BYTES = 2**21


def is_possible() -> bool:
    """A terminal is left to the script itself, and so is a closed stream."""
    return sys.stdout is not None and sys.stderr is not None and not os.isatty(2)


class Relay:
    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()
        self._ended = False
        self._tail = b""
        self._thread = threading.Thread(target=self._pump, daemon=True)
        # With `2>&1`, both streams must take the same way to stay in order.
        shared = os.path.sameopenfile(1, 2)
        self.streams = (self._writer if shared else None, self._writer)  # Output and errors.

    def start(self) -> None:
        """Call it once the script holds its end of the pipe."""
        os.close(self._writer)
        self._thread.start()

    def finish(self) -> bytes:
        self._ended = True
        self._thread.join()
        return self._tail

    def _pump(self) -> None:
        try:
            if not self._copy_until_closed():
                # The script has left a process behind that may still write.
                subprocess.Popen(
                    ["/bin/cat"], stdin=self._reader, stdout=2, stderr=subprocess.DEVNULL
                )
        except OSError:
            pass  # Nobody reads any more. Closing the pipe tells the script so.
        finally:
            os.close(self._reader)

    def _copy_until_closed(self) -> bool:
        left = _LAST_BYTES
        while left > 0:
            ended = self._ended
            if not select.select([self._reader], [], [], 0 if ended else 0.2)[0]:
                if ended:
                    break
                continue
            data = os.read(self._reader, 65_536)
            if not data:
                return True
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
            left -= len(data) if ended else 0
            _write_all(data)
        return False


def _write_all(data: bytes) -> None:
    while data:
        try:
            data = data[os.write(2, data) :]
        except BlockingIOError:
            select.select([], [2], [])
