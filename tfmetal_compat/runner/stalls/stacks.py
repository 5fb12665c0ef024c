"""What a thread is doing, read from its Python stack."""

from __future__ import annotations

import re
import sys
import threading
import traceback
from collections.abc import Iterator
from itertools import islice
from types import FrameType

# Tracing, our rewriting and on-device tests, and a debugger's prompt.
_PREPARING = re.compile(
    r"/framework/func_graph\.py$|/tfmetal_compat/(runtime/rewritten|fixes/device_tests|native/\w+)\.py$|/bdb\.py$"
)
_WAITS_FOR_DEVICE = re.compile(
    r"/tensorflow/python/(eager/(execute|context)|framework/ops|ops/gen_\w+|client/session)\.py$"
    r"|/tfmetal_compat/runtime/hook\.py$"
)
_FETCHES_DATA = re.compile(r"/tensorflow/python/data/ops/iterator_ops\.py$")
_RUNS_PYTHON_FOR_TENSORFLOW = re.compile(r"/tensorflow/python/ops/script_ops\.py$")
_SHOWN_FRAMES = 25


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_preparing(frame: FrameType) -> bool:
    return _passes_through(frame, _PREPARING)


def waits_for_device(frame: FrameType) -> bool:
    """Whether the thread is inside a TensorFlow op that waits for neither data nor Python."""
    return (
        _passes_through(frame, _WAITS_FOR_DEVICE, depth=1)
        and not _passes_through(frame, _FETCHES_DATA)
        and not any(
            _passes_through(other, _RUNS_PYTHON_FOR_TENSORFLOW)
            for other in sys._current_frames().values()
        )
    )


def describe(first: int) -> str:
    """The stack of every thread but this one, beginning with the thread `first`."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return "".join(
        f"Thread {names.get(ident, ident)} (most recent call last):\n"
        + "".join(traceback.format_stack(frames[ident], None if ident == first else _SHOWN_FRAMES))
        for ident in sorted(frames, key=lambda ident: ident != first)
        if not str(names.get(ident)).startswith("tfmetal-compat")
    )


def _passes_through(frame: FrameType, files: re.Pattern[str], depth: int | None = None) -> bool:
    return any(files.search(each.f_code.co_filename) for each in islice(callers(frame), depth))
