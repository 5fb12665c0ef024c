"""Whether generated kernels are used: only where they are right, and faster."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes import kernel_library
from tfmetal_compat.fixes.base import Details
from tfmetal_compat.fixes.device_tests import DeviceTest, Verdict
from tfmetal_compat.native import sources

# The names in the device test.
FUSED, UNFUSED = "fused", "unfused"

_turned_on: list[Patches] = []


def turn_on(patches: Patches) -> None:
    _turned_on.append(patches)
    patches.on_undo(lambda: _turned_on.remove(patches))


def is_used() -> bool:
    """The first call may build the library and run the test."""
    if not _turned_on or kernel_library.why_unavailable():
        return False
    is_forced = kernel_library.setting() == kernel_library.KERNELS
    return (is_forced or not _objection(test().verdict())) and not kernel_library.load_error()


def is_ruled_out() -> bool:
    """It builds and tests nothing."""
    return details().get("route") == UNFUSED


def test() -> DeviceTest:
    return _test(kernel_library.built()[0])


def details() -> Details:
    is_forced = kernel_library.setting() != "auto"
    verdict = None if is_forced else _test(None).known()
    if not (is_forced or verdict or kernel_library.is_known_to_be_missing()):
        return {
            "route": "untested",
            "route_reason": "the first graph with small ops starts the test",
        }
    why = kernel_library.why_unavailable() or (verdict and _objection(verdict))
    if why:
        return {"route": UNFUSED, "route_reason": f"no kernels are generated: {why}"}
    if is_forced:
        return {"route": FUSED, "route_reason": f"forced by {kernel_library.VARIABLE}, untested"}
    return {"route": FUSED, "route_reason": "generated kernels passed their test on this device"}


@cache
def _test(built: Path | None) -> DeviceTest:
    name = f"fusion-{sources.digest('host', 'shaders')}"
    notice = "testing generated kernels on this GPU, once."
    return DeviceTest(name, f"{__package__}.checks:checks", (built,), notice)


def _objection(verdict: Verdict) -> str:
    if not verdict.passed(FUSED):
        return verdict.problem(FUSED)
    fused, unfused = verdict.seconds.get(FUSED, 0), verdict.seconds.get(UNFUSED, 0)
    return "they are right here, but no faster" if unfused and fused >= unfused else ""
