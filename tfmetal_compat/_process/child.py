"""The child's side of `isolation.Worker`."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import queue
import resource
import signal
import threading
import traceback
from multiprocessing.connection import Connection

from tfmetal_compat.errors import CompatError


def serve(request_descriptor: int, reply_descriptor: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Crashes are expected here.
    for descriptor in (request_descriptor, reply_descriptor):
        os.set_inheritable(descriptor, False)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    source = Connection(request_descriptor, writable=False)
    replies = Connection(reply_descriptor, readable=False)
    threading.Thread(target=_receive, args=(source, requests), daemon=True).start()
    while True:
        request = requests.get()
        try:
            function, arguments = pickle.loads(request)
            module, _, name = function.partition(":")
            value = getattr(importlib.import_module(module), name)(*arguments)
            replies.send(("ok", value, "", None))
        except CompatError as error:
            replies.send(("error", None, str(error), error))
        except Exception as error:
            traceback.print_exc()
            replies.send(("error", None, f"{type(error).__name__}: {error}", None))


def _receive(source: Connection, requests: queue.SimpleQueue[bytes]) -> None:
    """Runs beside the work, so that a hung kernel cannot outlive the parent."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            requests.put(source.recv_bytes())
    os.killpg(0, signal.SIGKILL)
