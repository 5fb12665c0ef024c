"""Which fixes apply here, and turning them on and off."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypedDict

from tfmetal_compat._core import notices, settings
from tfmetal_compat._core.version import __version__
from tfmetal_compat._process import inheritance
from tfmetal_compat.errors import InputError, unknown_name
from tfmetal_compat.fixes import FIXES
from tfmetal_compat.fixes.base import Details
from tfmetal_compat.fixes.lifecycle import Installation
from tfmetal_compat.install import plugins

_HOOK = "tfmetal_compat.runtime.hook"  # Loaded only once a METAL device may turn up.
_installation = Installation()


class Status(TypedDict):
    version: str
    enabled: bool
    mode: str
    metal_device: bool | None
    simulated: bool
    active: list[str]
    fixes: dict[str, Details]


def enable(only: Iterable[str] | str | None = None, skip: Iterable[str] | str = ()) -> None:
    """Turns the fixes on wherever they apply. The import has done so already.

    Each call replaces the earlier choice. Fixes in TFMETAL_COMPAT_SKIP stay off unless `only`
    names them.

        tfmetal_compat.enable(skip=["activations"])
    """
    chosen = _default_choice() if only is None else _fix_names(only)
    _turn_on(chosen - _fix_names(skip))


def disable() -> None:
    """Undoes every fix. Functions that were traced meanwhile run as stock TensorFlow again."""
    _installation.choose((), enabled=False)
    inheritance.withdraw()


def start() -> None:
    """What the import does."""
    if os.environ.pop(settings.WE_TURNED_OFF_PASS, None):  # By a parent; this process chooses anew.
        os.environ.pop(settings.TURN_OFF_PASS, None)
    chosen = inheritance.inherited_choice(None if settings.mode() == "off" else _default_choice())
    if chosen is not None:
        _turn_on(chosen)
    elif os.environ.get(settings.RAW):
        needed = {fix.name for fix in FIXES if fix.always_needed}
        _installation.choose(needed & _default_choice(), enabled=False)


def status() -> Status:
    """What is on and why, as JSON data. It neither loads TensorFlow nor starts its runtime.

    `status()["fixes"]["activations"]` holds `active`, `state`, `reason` and, for a fix that
    chooses between routes, `route` and `route_reason`.
    """
    fixes = {fix.name: {"reason": fix.reason, **_installation.describe(fix)} for fix in FIXES}
    return {
        "version": __version__,
        "enabled": _installation.enabled,
        "mode": settings.mode(),
        "metal_device": _installation.has_metal() if _installation.enabled else None,
        "simulated": settings.simulated_faults() is not None,
        "active": [name for name, fix in fixes.items() if fix["active"]],
        "fixes": fixes,
    }


@contextlib.contextmanager
def fixes_off() -> Iterator[None]:
    """What this thread runs inside the block reaches the device raw.

    Other threads keep the rules, but Keras and TensorFlow are unpatched for all of them.
    """
    hook = sys.modules.get(_HOOK)
    with _installation.raw(), hook.suspended() if hook else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def fixes_on() -> Iterator[None]:
    """Runs a block with the user's choice of fixes, or with the default one if all are off."""
    with contextlib.ExitStack() as stack:
        hook = sys.modules.get(_HOOK)
        if hook and hook.is_suspended():
            stack.enter_context(_installation.raw(-1))
            stack.enter_context(hook.suspended(False))
        if not _installation.enabled:
            enable()
            stack.callback(disable)
        yield


def _turn_on(names: set[str]) -> None:
    _installation.choose(names, enabled=True)
    if _installation.has_metal() or plugins.has_metal():
        inheritance.pass_on(names)


def _default_choice() -> set[str]:
    chosen = {fix.name for fix in FIXES}
    for name in settings.skipped_fixes():
        try:
            chosen -= _fix_names([name])
        except InputError as error:
            notices.warn(f"{settings.SKIP}: {error}")
    return chosen


def _fix_names(given: Iterable[str] | str) -> set[str]:
    known = [fix.name for fix in FIXES]
    names = set()
    for name in settings.split_names(given) if isinstance(given, str) else given:
        spelt = str(name).strip().lower().replace("_", "-")
        if spelt not in known:
            raise unknown_name("fix", str(name), known)
        names.add(spelt)
    return names
