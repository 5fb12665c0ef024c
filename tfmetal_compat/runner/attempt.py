"""One start of the script, and how it ended."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfmetal_compat._core import settings
from tfmetal_compat._process import autoload, crash_reports, inheritance
from tfmetal_compat.errors import InputError, UnavailableError
from tfmetal_compat.runner import inside, relay, signals

if TYPE_CHECKING:
    from tfmetal_compat.runner.placement import Placement

# SIGKILL is what the system sends when memory runs out.
_CRASHES = {*crash_reports.SIGNALS, signal.SIGKILL}


@dataclass(frozen=True)
class Attempt:
    code: int  # Negative for a signal.
    stalled: bool
    stopped: bool  # The user asked for it to end.
    last_words: str  # The uncaught exception, or else the end of standard error.
    reached: bool  # Some Python of the command got the fixes.
    placement: Placement | None
    left: dict[str, bytes]  # The files that the script's process wrote, by name.

    @property
    def error(self) -> str:
        """The uncaught exception in one line, if there was one."""
        return self.left.get(inside.CAUSE_FILE, b"").decode(errors="replace")

    @property
    def crashed(self) -> bool:
        return -self.code in _CRASHES

    @property
    def deserves_restart(self) -> bool:
        return (self.stalled or self.crashed) and not self.stopped


def run_once(
    command: Sequence[str],
    env: Mapping[str, str],
    *,
    placement: bool = False,
    stall_seconds: float | None = None,
    follower: inside.Follower | None = None,
    output_to_errors: bool = False,
) -> Attempt:
    """With `stall_seconds`, a stall ends it."""
    if os.pathsep in inheritance.STARTUP:
        raise UnavailableError(
            f"PYTHONPATH cannot hold the {os.pathsep!r} in {inheritance.STARTUP}."
        )
    with tempfile.TemporaryDirectory(prefix="tfmetal-compat-run-") as folder:
        variables = {
            **inheritance.startup_variables(env, inheritance.AT_START),
            inside.FOLDER: folder,
            inside.PLACEMENT: "1" if placement else "",
            inside.STALL_SECONDS: str(stall_seconds or ""),
        }
        if follower is not None:
            variables[inside.FOLLOWER] = json.dumps([follower.function, follower.arguments])
        if follower is not None and follower.own_import_only and not autoload.files():
            variables[inside.OWN_MODE] = settings.mode(env)
            variables.update({settings.MODE: "off", settings.RAW: "1"})
        code, stopped, tail = _wait_for(command, {**env, **variables}, output_to_errors)
        left = {path.name: path.read_bytes() for path in Path(folder).glob("*")}
    return Attempt(
        code,
        stalled=inside.STALL_FILE in left,
        stopped=stopped,
        last_words=left.get(inside.ERROR_FILE, tail).decode(errors="replace"),
        reached=inside.STARTED_FILE in left,
        placement=json.loads(left.get(inside.PLACEMENT_FILE) or "null"),
        left=left,
    )


def _wait_for(
    command: Sequence[str], env: dict[str, str], output_to_errors: bool
) -> tuple[int, bool, bytes]:
    errors = relay.Relay() if relay.is_possible() else None
    stdout, stderr = errors.streams if errors else (None, None)
    if output_to_errors:
        stdout = 2 if stderr is None else stderr
    try:
        # Descriptors from the shell, such as that of `<(…)`, stay open for the script.
        script = subprocess.Popen(command, env=env, close_fds=False, stdout=stdout, stderr=stderr)
    except OSError as error:
        raise InputError(f"Cannot run {command[0]!r}: {error.strerror}.") from error
    with signals.forwarded_to(script) as stops:
        if errors:
            errors.start()
        code = script.wait()
    return code, bool(stops), errors.finish() if errors else b""
