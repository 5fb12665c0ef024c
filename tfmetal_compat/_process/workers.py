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
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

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

    @property
    def ok(self) -> bool:
        return self.status == "ok"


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

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self._env = dict(os.environ if env is None else env)
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None

    def call(self, function: str, *arguments: Any, timeout: float | None) -> Outcome:
        """Calls "module:name" in the child. A first call's time includes its imports."""
        process = self._process or self._start()
        start = os.fstat(self._log.fileno()).st_size
        status: Status
        try:
            self._requests.send((function, arguments))
            if self._replies.poll(timeout):
                status, value, message, error = self._replies.recv()
                return Outcome(status, value, message, self._output_since(start), error)
            status, message = "timeout", f"no answer within {timeout:g} s"
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            status = "crash"
            message = f"the process {describe_exit(process.returncode or 0)}"
        except BaseException:
            self.close()
            raise
        output = self._output_since(start)
        self.close()
        return Outcome(status, None, message, output)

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

    def _start(self) -> subprocess.Popen[bytes]:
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
        return self._process

    def _output_since(self, start: int) -> str:
        end = os.fstat(self._log.fileno()).st_size
        start = max(start, end - _OUTPUT_TAIL_BYTES)
        return os.pread(self._log.fileno(), end - start, start).decode(errors="replace")


def call(
    function: str, *arguments: Any, timeout: float | None, env: Mapping[str, str] | None = None
) -> Outcome:
    """Calls "module:name" in a fresh child process."""
    with Worker(env) as worker:
        return worker.call(function, *arguments, timeout=timeout)
