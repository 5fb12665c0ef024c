"""What `run` sets up in the script's own process.

The script's folder is not on sys.path yet, so whatever is imported now would hide a module of
the user's with the same name. Hence the late imports.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType, TracebackType
from typing import Any, NamedTuple, NoReturn

from tfmetal_compat._core import import_hooks, notices, settings
from tfmetal_compat._process import inheritance
from tfmetal_compat.errors import one_line

# The script's process takes these out of its environment, so they do not reach its children.
FOLDER = "_TFMETAL_COMPAT_RUN_FOLDER"
PLACEMENT = "_TFMETAL_COMPAT_RUN_PLACEMENT"
STALL_SECONDS = "_TFMETAL_COMPAT_RUN_STALL_SECONDS"
FOLLOWER = "_TFMETAL_COMPAT_RUN_FOLLOWER"
OWN_MODE = "_TFMETAL_COMPAT_RUN_OWN_MODE"
# What it leaves in the folder.
STARTED_FILE, STALL_FILE = "started", "stalled"
ERROR_FILE, CAUSE_FILE, PLACEMENT_FILE = "error.txt", "cause.txt", "placement.json"

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


class Follower(NamedTuple):
    """A "module:function" that gets the folder and `arguments` once TensorFlow is imported."""

    function: str
    arguments: tuple[float | None, ...]
    own_import_only: bool = False  # The script gets the fixes only by importing the package.


def end_now() -> NoReturn:
    """Ends the script with none of its clean-up, which might save a half-trained model."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)


def start() -> None:
    folder = os.environ.pop(FOLDER, None)
    if folder is None:
        return
    pid = os.getpid()

    def leave(name: str, text: str) -> None:
        if os.getpid() == pid:  # Not in a fork.
            with contextlib.suppress(OSError), open(os.path.join(folder, name), "wb") as file:
                file.write(text.encode(errors="backslashreplace"))

    leave(STARTED_FILE, "")
    _report_errors(leave)
    if os.environ.pop(PLACEMENT, None):
        import_hooks.after_import("tensorflow", lambda: _record_placement(leave))
    if seconds := os.environ.pop(STALL_SECONDS, None):
        from tfmetal_compat.runner.stalls import supervised

        supervised.watch(float(seconds), lambda: leave(STALL_FILE, ""))
    if follower := os.environ.pop(FOLLOWER, None):
        import_hooks.after_import("tensorflow", lambda: _follow(follower, folder))
    if OWN_MODE in os.environ:
        _wait_for_the_import(os.environ.pop(OWN_MODE))


def _follow(follower: str, folder: str) -> None:
    import json

    from tfmetal_compat._process import child

    function, arguments = json.loads(follower)
    child.resolve(function)(folder, *arguments)


def _wait_for_the_import(mode: str) -> None:
    """The package is loaded with its fixes off, so the script's own import would do nothing."""
    from tfmetal_compat.fixes import shim

    os.environ[settings.MODE], original = mode, builtins.__import__
    del os.environ[settings.RAW]
    os.environ.pop(inheritance.AT_START, None)

    def watching(name: str, /, *args: Any, **options: Any) -> ModuleType:
        is_package = name.partition(".")[0] == "tfmetal_compat" and builtins.__import__ is watching
        if is_package and not sys._getframe(1).f_code.co_filename.startswith(_PACKAGE):
            builtins.__import__ = original
            shim.start()
        return original(name, *args, **options)

    builtins.__import__ = watching  # type: ignore[assignment]


def _report_errors(leave: Callable[[str, str], None]) -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        _hide_our_frames(error, set())
        trace = error.__traceback__
        # Formatting imports modules, after which Python would forget to die of the Ctrl-C.
        lines = [] if kind is KeyboardInterrupt else traceback.format_exception(kind, error, trace)
        leave(ERROR_FILE, "".join(lines))
        leave(CAUSE_FILE, one_line(error) if lines else "")
        previous(kind, error, trace)

    sys.excepthook = hook


def _hide_our_frames(error: BaseException | None, seen: set[int]) -> None:
    """Drops the frames through which an error only passed."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    passed_on = type(error).__module__.startswith("tensorflow") or not isinstance(error, Exception)
    kept = None
    for entry in reversed(entries):
        is_ours = entry.tb_frame.f_code.co_filename.startswith(_PACKAGE)
        if not is_ours or (entry is entries[-1] and not passed_on):
            entry.tb_next, kept = kept, entry
    error.__traceback__ = kept
    _hide_our_frames(error.__cause__, seen)
    _hide_our_frames(error.__context__, seen)


def _record_placement(leave: Callable[[str, str], None]) -> None:
    import json

    pid = os.getpid()

    def write() -> None:
        try:
            if os.getpid() == pid:
                leave(PLACEMENT_FILE, json.dumps(placement.summarize(finish())))
        except Exception as error:
            notices.warn(f"the placement could not be read ({type(error).__name__}: {error}).")

    try:
        from tfmetal_compat.graph import whole_run
        from tfmetal_compat.runner import placement

        finish = whole_run.record()
    except Exception as error:
        notices.warn(f"the placement cannot be recorded ({type(error).__name__}: {error}).")
    else:
        atexit.register(write)
