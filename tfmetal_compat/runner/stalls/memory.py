"""How much memory this process holds, and how that has changed."""

from __future__ import annotations

import contextlib
import os
import sys

_MAX_SAMPLES = 512
_MB = 1e6


def footprint() -> int | None:
    """In bytes. On macOS it includes Metal's buffers, which the resident size leaves out."""
    with contextlib.suppress(OSError, AttributeError):
        if sys.platform != "darwin":
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        import ctypes

        usage = (ctypes.c_uint64 * 12)()  # struct rusage_info_v0
        if ctypes.CDLL(None).proc_pid_rusage(os.getpid(), 0, usage) == 0:
            return int(usage[9])  # ri_phys_footprint
    return None


class Trend:
    """Samples by step, thinned out so that a run of any length keeps few."""

    def __init__(self) -> None:
        self._samples: list[tuple[int, int]] = []
        self._spacing = 1

    def sample(self, steps: int) -> None:
        if self._samples and steps < self._samples[-1][0] + self._spacing:
            return
        if (size := footprint()) is not None:
            self._samples.append((steps, size))
        if len(self._samples) > _MAX_SAMPLES:
            self._samples = self._samples[::2]
            self._spacing = max(2 * steps // _MAX_SAMPLES, 1)

    def describe(self, steps: int) -> str:
        now = footprint()
        if now is None or not self._samples:
            return "unknown"
        text = f"{self._samples[0][1] / _MB:,.0f} MB at the start, {now / _MB:,.0f} MB now"
        # The first steps allocate what the rest reuse, so only the second half tells of a leak.
        then, size = next((each for each in self._samples if 2 * each[0] >= steps), (steps, 0))
        if 0 < then < steps:
            text += f"; {(now - size) / _MB:+,.0f} MB over the last {steps - then:,} steps"
        return text
