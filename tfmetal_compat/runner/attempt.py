"""One start of the script, and how it ended."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfmetal_compat.errors import InputError, UnavailableError
from tfmetal_compat.runner import inside, relay, signals

_STARTUP = str(Path(__file__).resolve().parent / "startup")
# SIGKILL is what the system sends when memory runs out.
_CRASHES = {
    getattr(signal, name)
    for name in ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP", "SIGKILL")
}


@dataclass(frozen=True)
class Ending:
    code: int  # Negative for a signal.
    stalled: bool
    stopped: bool  # The user asked for it to end.
    last_words: str  # The uncaught exception, or else the end of standard error.
    placement: dict[str, Any] | None

    @property
    def crashed(self) -> bool:
        return -self.code in _CRASHES

    @property
    def deserves_restart(self) -> bool:
        return (self.stalled or self.crashed) and not self.stopped


def check_script(script: str) -> None:
    if script != "-" and not os.path.exists(script):
        raise InputError(f"Cannot run {script!r}: no such file.")
    if os.path.isdir(script) and not any(Path(script).glob("__main__.py*")):
        raise InputError(f"Cannot run {script!r}: it is a folder without a __main__.py.")
    if script != "-" and not os.access(script, os.R_OK):
        raise InputError(f"Cannot run {script!r}: permission denied.")


def run_once(
    command: Sequence[str], env: Mapping[str, str], *, placement: bool, stall_seconds: float | None
) -> Ending:
    """`command` is the script and its arguments. With `stall_seconds`, a stall ends it."""
    if os.pathsep in _STARTUP:
        raise UnavailableError(f"PYTHONPATH cannot hold {_STARTUP}, as it has a {os.pathsep!r}.")
    with tempfile.TemporaryDirectory(prefix="tfmetal-compat-run-") as folder:
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, [_STARTUP, env.get("PYTHONPATH")])),
            inside.PREFIX: sys.prefix,
            inside.FOLDER: folder,
            inside.PLACEMENT: "1" if placement else "",
            inside.STALL_SECONDS: str(stall_seconds or ""),
        }
        code, stopped, tail = _wait_for([sys.executable, "--", *command], {**env, **variables})
        left = {path.name: path.read_bytes() for path in Path(folder).glob("*")}
    return Ending(
        code,
        stalled=inside.STALL_FILE in left,
        stopped=stopped,
        last_words=left.get(inside.ERROR_FILE, tail).decode(errors="replace"),
        placement=json.loads(left.get(inside.PLACEMENT_FILE) or "null"),
    )


def _wait_for(command: list[str], env: dict[str, str]) -> tuple[int, bool, bytes]:
    errors = relay.Relay() if relay.is_possible() else None
    streams: dict[str, Any] = errors.streams if errors else {}
    # Descriptors from the shell, such as that of `<(…)`, stay open for the script.
    script = subprocess.Popen(command, env=env, close_fds=False, **streams)
    with signals.forwarded_to(script) as stops:
        if errors:
            errors.start()
        code = script.wait()
    return code, bool(stops), errors.finish() if errors else b""
