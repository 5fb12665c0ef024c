"""Which fixes apply here, and turning them on and off."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from tfmetal_compat._core import notices, settings
from tfmetal_compat._core.version import __version__
from tfmetal_compat.errors import InputError, unknown_name
from tfmetal_compat.fixes import FIXES
from tfmetal_compat.fixes.lifecycle import Installation

_lock = threading.RLock()
_installation: Installation | None = None


def enable(only: Iterable[str] | str | None = None, skip: Iterable[str] | str = ()) -> None:
    """Turns the fixes on wherever they apply. The import has done so already.

    Each call replaces the earlier choice. Fixes in TFMETAL_COMPAT_SKIP stay off unless `only`
    names them.

        tfmetal_compat.enable(skip=["activations"])
    """
    chosen = _default_choice() if only is None else _fix_names(only)
    _install(chosen - _fix_names(skip))


def disable() -> None:
    """Undoes every fix. Functions that were traced meanwhile run as stock TensorFlow again."""
    _install(None)


def status() -> dict[str, Any]:
    """What is on and why, as JSON data. It neither loads TensorFlow nor starts its runtime.

    `status()["fixes"]["activations"]` holds `active`, `state`, `reason` and, for a fix that
    chooses between routes, `route` and `route_reason`.
    """
    installation = _installation
    off = {"active": False, "state": "off: the fixes are disabled"}
    fixes = {
        fix.name: {"reason": fix.reason, **(installation.describe(fix) if installation else off)}
        for fix in FIXES
    }
    return {
        "version": __version__,
        "enabled": installation is not None,
        "mode": settings.mode(),
        "metal_device": installation.has_metal() if installation else None,
        "simulated": settings.simulated_faults() is not None,
        "active": [name for name, fix in fixes.items() if fix["active"]],
        "fixes": fixes,
    }


@contextlib.contextmanager
def fixes_off() -> Iterator[None]:
    """What this thread runs inside the block reaches the device raw. Keras stays patched."""
    hook = sys.modules.get("tfmetal_compat.runtime.hook")
    with hook.suspended() if hook else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def fixes_on() -> Iterator[None]:
    """Runs a block with the user's choice of fixes, or with the default one if all are off."""
    if _installation is not None:
        yield
        return
    enable()
    try:
        yield
    finally:
        disable()


def _install(names: set[str] | None) -> None:
    global _installation
    with _lock:
        if _installation is not None:
            _installation.remove()
        _installation = None
        if names is not None:
            _installation = Installation(names, forced=settings.mode() == "on")
            _installation.apply()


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
