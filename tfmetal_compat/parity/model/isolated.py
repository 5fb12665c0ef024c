"""Checks a model in a child process, so that an op that aborts or hangs is only a finding.

The child leaves a note in a file before it touches the GPU. If it dies or the note goes stale,
the check starts again, knowing what not to run.
"""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfmetal_compat._core import settings
from tfmetal_compat._process import workers
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.install import environment
from tfmetal_compat.models.source import Source
from tfmetal_compat.parity.model.results import ModelReport
from tfmetal_compat.parity.model.watch import WITH_FIXES, Accident, Key, Watch

Progress = Callable[[int, int, str], None]
DEFAULT_TIMEOUT = 30.0
_MOST_STARTS = 12
_NOTE_BYTES = 1024
_POLL_SECONDS = 0.2
_FIRST_USE_SECONDS = 60  # A fix may build its kernels, or try them, when an op first needs it.


def check(
    source: Source,
    env: Mapping[str, str],
    *,
    steps: int,
    with_fixes: bool,
    timeout: float,
    progress: Progress,
) -> ModelReport:
    source.check_files()
    environment.tensorflow_folder()
    env = {**env, settings.MODE: "on" if with_fixes else "off"}
    accidents: dict[Key, Accident] = {}
    start = time.monotonic()
    for _ in range(_MOST_STARTS):
        with tempfile.NamedTemporaryFile() as file, workers.Worker(env) as worker:
            sentry = _Sentry(file.fileno(), worker, timeout, progress)
            with sentry.watching():
                arguments = (source, steps, with_fixes, accidents, file.name)
                outcome = worker.call(f"{__name__}:_check_in_child", *arguments, timeout=None)
            key = sentry.note().get("key")
        if outcome.ok:
            outcome.value.seconds = time.monotonic() - start
            return outcome.value  # type: ignore[no-any-return]
        if outcome.status == "error" or not key:
            raise outcome.error or UnavailableError(f"The check failed: {outcome.message}")
        hung = ("timeout", f"no answer within {timeout:g} s")
        accidents[tuple(key)] = hung if sentry.fired else ("crash", outcome.message)
    names = "; ".join(" + ".join(key) for key in accidents)
    raise UnavailableError(f"The check gave up: the GPU crashed or hung in each of {names}.")


class _Sentry:
    """Reads the child's notes, and ends it once an attempt has had its time."""

    def __init__(
        self, descriptor: int, worker: workers.Worker, timeout: float, progress: Progress
    ) -> None:
        self._descriptor, self._worker = descriptor, worker
        self._timeout, self._progress = timeout, progress
        self._done = threading.Event()
        self.fired = False

    def note(self) -> dict[str, Any]:
        try:
            return dict(json.loads(os.pread(self._descriptor, _NOTE_BYTES, 0)))
        except ValueError:  # There is none yet, or it is being written.
            return {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._done.set()
            thread.join()

    def _watch(self) -> None:
        attempt, waited = None, 0.0
        while not self._done.wait(_POLL_SECONDS):
            note = self.note()
            self._progress(*note.get("progress", (0, 1, "loading the model")))
            # Counted in polls, so that a laptop's sleep does not pass for a hang.
            waited = waited + _POLL_SECONDS if note.get("attempt") == attempt else 0
            attempt = note.get("attempt")
            if note.get("key") and waited > self._timeout * note["patience"] + note["grace"]:
                self.fired = True
                self._worker.kill()
                return


class _Informer(Watch):
    def __init__(self, accidents: Mapping[Key, Accident], descriptor: int) -> None:
        super().__init__(accidents)
        self._descriptor = descriptor
        self._note: dict[str, Any] = {"attempt": 0}

    @contextlib.contextmanager
    def attempt(self, key: Key, patience: float = 1) -> Iterator[None]:
        grace = _FIRST_USE_SECONDS * (WITH_FIXES in key)
        self._write(key=key, patience=patience, grace=grace, attempt=self._note["attempt"] + 1)
        try:
            yield
        finally:
            self._write(key=None)

    def progress(self, done: int, total: int, label: str) -> None:
        self._write(progress=(done, total, label))

    def _write(self, **changes: Any) -> None:
        self._note.update(changes)
        os.pwrite(self._descriptor, json.dumps(self._note).encode().ljust(_NOTE_BYTES), 0)


def _check_in_child(
    source: Source, steps: int, with_fixes: bool, accidents: Mapping[Key, Accident], notes: str
) -> ModelReport:
    from tfmetal_compat.parity.model import check
    from tfmetal_compat.runtime import streams

    streams.separate()  # That fault is TensorFlow's, and an innocent layer would be blamed for it.
    with open(notes, "r+b") as file:
        return check.run(source, steps, with_fixes, _Informer(accidents, file.fileno()))
