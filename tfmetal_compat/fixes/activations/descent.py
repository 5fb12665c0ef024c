"""Goes down the ladder. Each step runs in one child process, which restarts after a crash."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfmetal_compat._process import workers
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.fixes import device_tests
from tfmetal_compat.fixes.activations.choice import (
    CONTRACTIONS,
    KERNELS,
    NO_PLUGIN_PASS,
    PLUGINS_OWN,
    ROUTES,
    STOCK,
    Choice,
)
from tfmetal_compat.install import environment
from tfmetal_compat.native import build, library, sources, toolchain

START_SECONDS = 180  # For importing TensorFlow, which is slow on a cold disk.
STEP_SECONDS = 45
CLEARLY_SLOWER = 1.25
WORTH_KEEPING = 1.05

# What the simulator, the plugin or Metal says as it ends a process.
_LAST_WORDS = re.compile(r"^.*(METAL device:|failed assertion|uncaught exception).*$", re.MULTILINE)
# The traceback and the tags that TensorFlow puts before the cause of an error.
_CLUTTER = re.compile(r"^(Detected at node|\s*File \"|<stack).*|\{\{.*?\}\}", re.MULTILINE)


def choose(trial: device_tests.Trial) -> Choice:
    with trial.session() as call:
        try:
            return _Descent(trial, call).choose()
        except _NoChild as failure:
            trial.provisional = True
            return Choice(STOCK, f"the test could not start: {brief(str(failure))}")


def brief(error: str) -> str:
    """As much of an error as suits `status()`."""
    return " ".join(_CLUTTER.sub("", error).split())[:300]


class _StepFailed(Exception):
    """Its message says how."""


class _NoChild(Exception):
    """No route can be tested, since a child does not get as far as the GPU."""


def _reject(wrong: list[str]) -> None:
    if wrong:
        more = f" and {len(wrong) - 1} more" if len(wrong) > 1 else ""
        raise _StepFailed(f"wrong in {wrong[0]}{more}")


class _Descent:
    def __init__(self, trial: device_tests.Trial, call: Callable[..., workers.Outcome]) -> None:
        self._trial = trial
        self._call = call
        self._child_is_up = False
        self._built: Path | None = None
        self._contractions = {dtype: list(CONTRACTIONS) for dtype in sources.DTYPES}
        self._wrong_ops: list[str] = []
        self._has_apples_stream = False
        self._lacked_compiler = False

    def choose(self) -> Choice:
        right, notes = [], []
        for route in ROUTES:
            try:
                self._prove(route)
            except (_StepFailed, UnavailableError) as failure:
                notes.append(f"{route}: {brief(str(failure))}")
                continue
            right.append(route)
            if not self._timings_count():
                break
        wrong_ops = self._wrong_ops if KERNELS in right else []
        choice = Choice(next(iter(right), STOCK), "", right, wrong_ops, (), self._lacked_compiler)
        if right and self._timings_count():
            choice = self._with_fusions(self._fast_enough(choice, notes))
        if right:
            notes.insert(0, f"{choice.route}: passed its test on this device")
        if wrong_ops:
            notes.append(f"our kernels replace the plugin's {', '.join(wrong_ops)}")
        if choice.kept_fusions:
            notes.append(f"convolutions stay fused with {', '.join(choice.kept_fusions)}")
        return choice._replace(reason="; ".join(notes))

    def _timings_count(self) -> bool:
        return self._has_apples_stream and not environment.is_simulated()

    def _prove(self, route: str) -> None:
        if route == KERNELS:
            self._build_kernels()
            _reject(self._step("op_trials:wrong_kernels"))
            self._wrong_ops = self._step_or(list(PLUGINS_OWN), "op_trials:wrong_plugin_ops")
        wrong_ops = self._wrong_ops if route == KERNELS else []
        for dtype in sources.DTYPES:
            self._prove_graphs(Choice(route, "", [route], wrong_ops), dtype)

    def _build_kernels(self) -> None:
        plugin = library.apple_plugin()
        self._has_apples_stream = True
        try:
            self._built = build.library_path(plugin)
        except (UnavailableError, OSError) as error:
            self._lacked_compiler = not toolchain.has_compiler()
            # A full disk or a licence that is yet to be accepted does not last.
            self._trial.provisional |= not self._lacked_compiler
            raise _StepFailed(error) from error

    def _prove_graphs(self, choice: Choice, dtype: str) -> None:
        step = ("graph_trials:wrong_chains", choice, self._contractions[dtype], dtype)
        try:
            wrong = self._step(*step)
        except _StepFailed:
            if not self._drop_broken_contractions(dtype):
                raise
            wrong = self._step(*step)
        _reject(wrong)

    def _drop_broken_contractions(self, dtype: str) -> bool:
        """No route is to blame for an op that fails by itself, as in a type that the Mac lacks."""
        broken = [
            op
            for op in self._contractions[dtype]
            if not self._step_or(False, "graph_trials:runs_eagerly", op, dtype)
        ]
        for hit in sources.DTYPES if dtype == "float32" else [dtype]:
            self._contractions[hit][:] = [op for op in self._contractions[hit] if op not in broken]
        return bool(broken)

    def _fast_enough(self, choice: Choice, notes: list[str]) -> Choice:
        """The first right route that is not clearly slower than the fastest."""
        seconds = {route: self._time(choice._replace(route=route)) for route in choice.right_routes}
        best = min(seconds.values())
        for route, taken in seconds.items():
            if taken <= best * CLEARLY_SLOWER:
                return choice._replace(route=route)
            notes.append(f"{route}: right, but {taken / best:.1f} times slower")
        return choice

    def _with_fusions(self, choice: Choice) -> Choice:
        if choice.route == NO_PLUGIN_PASS:
            return choice
        fused = choice._replace(kept_fusions=self._step_or([], "graph_trials:right_fusions"))
        faster = fused.kept_fusions and self._time(fused) * WORTH_KEEPING < self._time(choice)
        return fused if faster else choice

    def _time(self, choice: Choice) -> float:
        return self._step_or(float("inf"), "graph_trials:training_step_seconds", choice)

    def _step_or(self, default: Any, function: str, *arguments: Any) -> Any:
        try:
            return self._step(function, *arguments)
        except _StepFailed:
            return default

    def _step(self, function: str, *arguments: Any) -> Any:
        if not self._child_is_up:
            start = self._call(
                f"{__package__}.graph_trials:start", self._built, timeout=START_SECONDS
            )
            if not start.ok:
                raise _NoChild(start.message)
        outcome = self._call(f"{__package__}.{function}", *arguments, timeout=STEP_SECONDS)
        self._child_is_up = outcome.status in ("ok", "error")
        if outcome.ok:
            return outcome.value
        # Memory ran out, or a user ended the child: that says nothing about the route.
        self._trial.provisional |= bool(re.search("SIGKILL|SIGTERM|Exhausted", outcome.message))
        last_words = _LAST_WORDS.search(outcome.output)
        raise _StepFailed(outcome.message + (f" ({last_words[0]})" if last_words else ""))
