"""Watches one thread from another, and decides when it has stalled. Nothing here needs Keras."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

from tfmetal_compat._core import log
from tfmetal_compat.runner.stalls import memory, stacks

MIN_SECONDS = 30.0
FACTOR = 20.0
EXIT_STALLED = 75  # EX_TEMPFAIL: trying again may help.
# With no usual step to compare with, the wait is this many times longer and the process idle.
_PATIENCE = 3
_IDLE_SHARE_OF_A_CORE = 0.1
_STEPS_TO_LEARN = 3

# Under `run --restart`: called at a stall, which then always ends the process.
supervisor: Callable[[], None] | None = None
_watching_steps: set[Monitor] = set()


class AwakeClock:
    """Seconds in which this process could run: it stands still during sleep or Ctrl-Z.

    It must be ticked steadily. A longer gap between two ticks counts as `longest_gap`.
    """

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap = longest_gap
        self._last = (time.monotonic(), 0.0)

    def now(self) -> float:
        ticked, awake = self._last
        return awake + min(time.monotonic() - ticked, self._longest_gap)

    def tick(self) -> None:
        self._last = (time.monotonic(), self.now())


@dataclass
class _Step:
    phase: str
    label: str
    start: float
    prepared: bool = False  # It traced a function, which is then compiled too.
    reported: bool = False


@dataclass
class _Wait:
    """An idle stay in one call of TensorFlow."""

    frame: FrameType
    instruction: int
    start: float
    reported: bool = False


class Monitor:
    """Watches the calling thread for as long as `anchor`, one of its frames, has not returned.

    With no anchor it watches for good, but gives way to any monitor that is told of steps.
    """

    def __init__(
        self, anchor: FrameType | None, *, min_seconds: float, factor: float, end_process: bool
    ) -> None:
        self._anchor, self._thread = anchor, threading.get_ident()
        self._min_seconds, self._factor, self._end_process = min_seconds, factor, end_process
        self._interval = min(max(min_seconds / 10, 0.01), 1.0)
        self._clock = AwakeClock(3 * self._interval)
        self._stopped = threading.Event()
        self._step: _Step | None = None
        self._wait: _Wait | None = None
        self._recent: dict[str, deque[float]] = {}
        self._slowest = 0.0
        self._steps_done, self._last_done = 0, "none"
        self._memory = memory.Trend()

    def start(self) -> None:
        self._memory.sample(0)
        if self._anchor is not None:
            _watching_steps.add(self)
        threading.Thread(target=self._watch, name="tfmetal-compat watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._anchor = self._wait = None
        _watching_steps.discard(self)

    def is_anchored_above(self, frame: FrameType | None) -> bool:
        return any(each is self._anchor for each in stacks.callers(frame))

    def begin_step(self, phase: str, label: str) -> None:
        self._step = _Step(phase, label, self._clock.now())

    def end_step(self) -> None:
        step, self._step = self._step, None
        if step is not None:
            seconds = self._clock.now() - step.start
            self._recent.setdefault(step.phase, deque(maxlen=51)).append(seconds)
            self._slowest = max(self._slowest, seconds)
            self._steps_done, self._last_done = self._steps_done + 1, step.label

    def _watch(self) -> None:
        used = time.process_time()
        while not self._stopped.wait(self._interval):
            self._clock.tick()
            before, used = used, time.process_time()
            self._look(idle=used - before < _IDLE_SHARE_OF_A_CORE * self._interval)

    def _look(self, idle: bool) -> None:
        step, now = self._step, self._clock.now()
        frame = sys._current_frames().get(self._thread)
        # Keras tells no callback when an error or Ctrl-C ends `fit`.
        if frame is None or (self._anchor is not None and not self.is_anchored_above(frame)):
            self.stop()
            return
        self._memory.sample(self._steps_done)
        if stacks.is_preparing(frame) or (self._anchor is None and _watching_steps):
            self._wait = None
            if step is not None:
                step.start, step.prepared = now, True
            return
        recent = sorted(self._recent.get(step.phase, deque()).copy()) if step else []
        if step is not None and not step.prepared and len(recent) >= _STEPS_TO_LEARN:
            self._wait = None
            self._judge_step(step, now - step.start, usual=recent[len(recent) // 2])
        else:
            self._judge_wait(frame, now, idle)

    def _judge_step(self, step: _Step, seconds: float, usual: float) -> None:
        if seconds > max(self._min_seconds, self._factor * usual, 2 * self._slowest):
            self._report(step, f"{step.label} has taken {seconds:.1f} s; {usual:.2g} s is usual")

    def _judge_wait(self, frame: FrameType, now: float, idle: bool) -> None:
        wait = self._wait
        if not (idle and stacks.waits_for_device(frame)):
            self._wait = None
        elif wait is None or wait.frame is not frame or wait.instruction != frame.f_lasti:
            self._wait = _Wait(frame, frame.f_lasti, now)
        elif now - wait.start > max(_PATIENCE * self._min_seconds, 2 * self._slowest):
            step = self._step
            where = f" in {step.label}" if step else ""
            self._report(wait, f"TensorFlow has been idle{where} for {now - wait.start:.1f} s")

    def _report(self, cause: _Step | _Wait, summary: str) -> None:
        if cause.reported or self._stopped.is_set():
            return
        cause.reported = True
        ends = self._end_process or supervisor is not None
        log.logger.error(
            f"stalled: {summary}.\n"
            f"Last finished step: {self._last_done}\n"
            f"Memory: {self._memory.describe(self._steps_done)}\n"
            f"{stacks.describe(self._thread)}"
            + (f"Ending the process with code {EXIT_STALLED}." if ends else "Still waiting.")
        )
        if ends:
            _exit()


def _exit() -> None:
    """An exception cannot reach a thread that is stuck in native code."""
    if supervisor is not None:
        supervisor()
    flusher = threading.Thread(target=_flush, daemon=True)  # The stuck thread may hold its lock.
    flusher.start()
    flusher.join(2)
    os._exit(EXIT_STALLED)


def _flush() -> None:
    with contextlib.suppress(Exception):
        sys.stdout.flush()
