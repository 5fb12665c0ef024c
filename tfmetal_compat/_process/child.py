"""The child's side of a `Worker`."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import queue
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from tfmetal_compat._process import crash_reports
from tfmetal_compat.errors import CompatError

# The kinds of message to the parent.
REPLY, EVENT, PAUSE, RESUME = "reply", "event", "pause", "resume"

_parent: Connection | None = None
_sending = threading.Lock()


def emit(event: object) -> None:
    """Tells the parent how far the call has come. Outside a worker it does nothing."""
    _send(EVENT, event)


@contextlib.contextmanager
def untimed() -> Iterator[None]:
    """The call's time limit does not count this block, which must have a limit of its own."""
    _send(PAUSE, None)
    try:
        yield
    finally:
        _send(RESUME, None)


def resolve(function: str) -> Callable[..., Any]:
    """The function that "module:name" stands for."""
    module, _, name = function.partition(":")
    return getattr(importlib.import_module(module), name)


def serve(request_descriptor: int, reply_descriptor: int) -> None:
    global _parent
    crash_reports.suppress()  # Crashes are expected here.
    for descriptor in (request_descriptor, reply_descriptor):
        os.set_inheritable(descriptor, False)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    source = Connection(request_descriptor, writable=False)
    _parent = Connection(reply_descriptor, readable=False)
    os.register_at_fork(after_in_child=_forget_parent)
    threading.Thread(target=_receive, args=(source, requests), daemon=True).start()
    while True:
        request = requests.get()
        try:
            function, arguments = pickle.loads(request)
            value = resolve(function)(*arguments)
            _send(REPLY, ("ok", value, "", None))
        except CompatError as error:
            _send(REPLY, ("error", None, str(error), error))
        except Exception as error:
            traceback.print_exc()
            _send(REPLY, ("error", None, f"{type(error).__name__}: {error}", None))


def _send(kind: str, content: object) -> None:
    if _parent is not None:
        with _sending:
            _parent.send((kind, content))


def _forget_parent() -> None:
    global _parent
    _parent = None


def _receive(source: Connection, requests: queue.SimpleQueue[bytes]) -> None:
    """Runs beside the work, so that a hung kernel cannot outlive the parent."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            requests.put(source.recv_bytes())
    os.killpg(0, signal.SIGKILL)
