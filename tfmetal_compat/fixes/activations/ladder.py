"""The route of this process: forced, remembered, or found by testing. Loads no TensorFlow."""

from __future__ import annotations

import threading
from functools import cache
from typing import Any

from tfmetal_compat._core import notices, settings
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.fixes import device_tests
from tfmetal_compat.fixes.activations import descent
from tfmetal_compat.fixes.activations.choice import (
    KERNELS,
    ROUTES,
    STOCK,
    Choice,
    from_record,
    to_record,
)
from tfmetal_compat.native import library, sources, toolchain

VARIABLE = "TFMETAL_COMPAT_ROUTE"

_NOTICE = "testing activations on this GPU, once; this can take a minute."
_lock = threading.RLock()
_settled: dict[str, Choice] = {}  # By the variable's value.


def known() -> Choice | None:
    """The choice, if it can be had without a test."""
    setting = _setting()
    if setting in _settled:
        return _settled[setting]
    if setting != "auto":
        return _forced(setting)
    record = device_tests.known(_verdict_name(), _still_holds)
    return None if record is None else from_record(record)


def settle() -> Choice:
    """The choice, with our kernels loaded if it needs them. TensorFlow must have been imported."""
    setting = _setting()
    with _lock:
        if setting not in _settled:
            _settled[setting] = _with_kernels_loaded(known() or _test())
        return _settled[setting]


def impose(choice: Choice) -> None:
    """Makes this process follow a choice, for a trial of it."""
    _settled[_setting()] = choice


def _setting() -> str:
    return settings.choice(VARIABLE, ("auto", *ROUTES))


def _forced(route: str) -> Choice:
    return Choice(route, f"forced by {VARIABLE}, untested", right_routes=[route])


def _test() -> Choice:
    def decide(trial: device_tests.Trial) -> dict[str, Any]:
        return to_record(descent.choose(trial))

    record = device_tests.verdict(_verdict_name(), decide, _NOTICE, _still_holds)
    choice = from_record(record or {}) or Choice(STOCK, "untested inside another test", [STOCK])
    if not choice.right_routes:
        notices.warn(
            f"no way to run activations passed its test on this GPU ({choice.reason}). "
            "`tfmetal-compat parity-check` shows which ops are wrong."
        )
    return choice


def _with_kernels_loaded(choice: Choice) -> Choice:
    if KERNELS not in choice.right_routes:
        return choice
    try:
        library.load()
    except UnavailableError as error:
        choice = choice.without_kernels(descent.brief(str(error)))
        notices.warn(f"activations take the route {choice.route} ({choice.reason}).")
    return choice


def _still_holds(record: dict[str, Any]) -> bool:
    """A verdict that was reached without a compiler lapses once one is installed."""
    choice = from_record(record)
    return choice is not None and not (choice.lacked_compiler and toolchain.has_compiler())


@cache
def _verdict_name() -> str:
    return f"activations-{sources.digest('host', 'shaders')}"
