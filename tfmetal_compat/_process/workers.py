"""Child processes with time limits, so that a crash or a hang on the device is only a result.

    with Worker(env) as worker:
        outcome = worker.call("package.module:function", argument, timeout=30)

Arguments and results are pickled over private pipes, so they can hold arrays and dataclasses.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tfmetal_compat._process import child, crash_reports

_PACKAGE_PARENT = str(Path(__file__).resolve().parents[2])
_OUTPUT_TAIL_BYTES = 16_000

Status = Literal["ok", "error", "crash", "timeout"]


@dataclass(frozen=True)
class Outcome:
    """How a call in a child process ended."""

    status: Status
    value: Any = None
    message: str = ""  # One sentence, unless the status is "ok".
    output: str = ""  # The end of what the child printed during the call, traceback included.
    error: Exception | None = None  # The exception itself, if it is a CompatError.
    last_event: object = None  # What the child last emitted, which tells where a crash happened.
    started: bool = True  # False if the worker's start-up failed, so the function never ran.

    @property
    def ok(self) -> bool:
        return self.status == "ok"


class Startup(NamedTuple):
    """The call that each new child gets first, such as one that imports TensorFlow."""

    function: str
    arguments: tuple[object, ...] = ()
    timeout: float | None = 180


class TimeLimit(NamedTuple):
    """Returned by `on_event`, it replaces the call's `timeout` from then on."""

    seconds: float | None


def python_command(code: str, *arguments: str) -> list[str]:
    """A command that runs `code` where this package can be imported, installed or not.

    The working folder is left out of its path: a user's `random.py` must not shadow the real one.
    """
    setup = (
        f"import sys; sys.path[:] = [p for p in sys.path if p]; p = {_PACKAGE_PARENT!r}; "
        "p in sys.path or sys.path.insert(0, p); del p\n"
    )
    return [sys.executable, "-c", setup + code, *arguments]


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


class Worker:
    """A child process that runs one function at a time. After a crash, the next call restarts it.

    `env` is its whole environment. It ends with its parent, however the parent ends.
    """

    def __init__(
        self, env: Mapping[str, str] | None = None, startup: Startup | None = None
    ) -> None:
        self._env = dict(os.environ if env is None else env)
        self._startup = startup
        self._process: subprocess.Popen[bytes] | None = None
        self._started = Outcome("ok")

    @property
    def running(self) -> bool:
        return self._process is not None

    def start(self) -> Outcome:
        """Starts the child unless it runs. The outcome is that of its start-up call."""
        if getattr(sys, "frozen", False):  # There `sys.executable` is the user's app.
            return Outcome("error", message="a frozen app cannot start Python", started=False)
        if self._process is None:
            self._spawn()
            if self._startup is not None:
                self._started = self._exchange(*self._startup)
            if not self._started.ok:
                self.close()
        return replace(self._started, started=self._started.ok)

    def call(
        self,
        function: str,
        *arguments: object,
        timeout: float | None,
        on_event: Callable[[Any], object] | None = None,
    ) -> Outcome:
        """Calls "module:name" in the child. `on_event` gets whatever it passes to `child.emit`.

        `timeout` is the longest silence, so each event restarts it. Without a start-up call, a
        first call's time includes its imports.
        """
        started = self.start()
        return self._exchange(function, arguments, timeout, on_event) if started.ok else started

    def _exchange(
        self,
        function: str,
        arguments: tuple[object, ...],
        timeout: float | None,
        on_event: Callable[[Any], object] | None = None,
    ) -> Outcome:
        start = os.fstat(self._log.fileno()).st_size
        last_event, pauses = None, 0
        status: Status
        try:
            with contextlib.suppress(OSError):  # A dead child shows at the next read.
                self._requests.send((function, arguments))
            while True:
                kind, content = self._receive(None if pauses else timeout)
                if kind == child.EVENT:
                    last_event = content
                    answer = on_event and on_event(content)
                    timeout = answer.seconds if isinstance(answer, TimeLimit) else timeout
                elif kind in (child.PAUSE, child.RESUME):
                    pauses += 1 if kind == child.PAUSE else -1
                else:
                    break
        except BaseException:
            self.close()
            raise
        status, value, message, error = content
        output = self._output_since(start)
        if status in ("crash", "timeout"):
            self.close()
        return Outcome(status, value, message, output, error, last_event)

    def _receive(self, timeout: float | None) -> tuple[str, Any]:
        """The child's next message, or the reply that stands for its crash or its silence."""
        assert self._process is not None
        try:
            if self._replies.poll(timeout):
                return self._replies.recv()
            return child.REPLY, ("timeout", None, f"no answer within {timeout:g} s", None)
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            ending = describe_exit(crash_reports.as_signal(self._process.returncode or 0))
            return child.REPLY, ("crash", None, f"the process {ending}", None)

    def kill(self) -> None:
        """Ends the child from any thread; a call in progress returns as a crash."""
        process = self._process
        if process is not None:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)

    def close(self) -> None:
        if self._process is None:
            return
        self.kill()
        self._process.wait()
        self._process = None
        for stream in (self._requests, self._replies, self._log):
            stream.close()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _spawn(self) -> None:
        request_in, request_out = os.pipe()
        reply_in, reply_out = os.pipe()
        self._requests = Connection(request_out, readable=False)
        self._replies = Connection(reply_in, writable=False)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        code = f"from tfmetal_compat._process.child import serve; serve({request_in}, {reply_out})"
        try:
            self._process = subprocess.Popen(
                python_command(code),
                env={"TF_CPP_MIN_LOG_LEVEL": "2", **self._env, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(request_in, reply_out),
                start_new_session=True,  # Ctrl-C reaches the parent alone, which then cleans up.
            )
        finally:
            os.close(request_in)
            os.close(reply_out)

    def _output_since(self, start: int) -> str:
        end = os.fstat(self._log.fileno()).st_size
        start = max(start, end - _OUTPUT_TAIL_BYTES)
        return os.pread(self._log.fileno(), end - start, start).decode(errors="replace")


def call(
    function: str, *arguments: object, timeout: float | None, env: Mapping[str, str] | None = None
) -> Outcome:
    """Calls "module:name" in a fresh child process."""
    with Worker(env) as worker:
        return worker.call(function, *arguments, timeout=timeout)
