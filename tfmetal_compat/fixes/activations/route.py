"""Whether activations run on our kernels or on the plugin's own. Loads no TensorFlow."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from tfmetal_compat.fixes import kernel_library
from tfmetal_compat.fixes.base import Details
from tfmetal_compat.fixes.device_tests import DeviceTest, Verdict
from tfmetal_compat.fixes.kernel_library import KERNELS, STOCK, VARIABLE, setting
from tfmetal_compat.native import sources

CLEARLY_SLOWER = 1.25

_NOTICE = "testing the fast routes on this GPU, once; this can take a minute."


def test() -> DeviceTest:
    """It covers our kernels, if they can be built, and the plugin's fused ones."""
    return _test(kernel_library.built()[0])


def verdict(wait: bool = True) -> Verdict:
    """A forced route waits for no test."""
    if wait and setting() == "auto":
        return test().verdict()
    return _known() or Verdict(failure="it has not run")


def has_kernels() -> bool:
    """Whether our kernels are proven or forced, and loaded. The first call may run the test."""
    if setting() not in ("auto", KERNELS) or kernel_library.built()[0] is None:
        return False
    return (setting() == KERNELS or verdict().passed(KERNELS)) and not kernel_library.load_error()


def uses_kernels() -> bool:
    return has_kernels() and not _slowness(verdict())


def why_no_kernels() -> str:
    """Empty if they are in use. It starts no test."""
    if setting() not in ("auto", KERNELS):
        return f"{VARIABLE}={setting()}"
    built, reason = kernel_library.built()
    if built is None:
        return reason
    known = verdict(wait=False)
    if setting() == "auto" and not known.passed(KERNELS):
        return known.problem(KERNELS)
    return kernel_library.load_error() or _slowness(known)


def is_settled() -> bool:
    """Whether an op has asked for the route, here or in an earlier process."""
    return setting() != "auto" or _known() is not None or kernel_library.is_known_to_be_missing()


def details() -> Details:
    if not is_settled():
        return {"route": None, "route_reason": "not tested yet: no graph has held an activation"}
    forced = f"forced by {VARIABLE}, untested"
    if setting() not in ("auto", KERNELS):
        return {"route": setting(), "route_reason": forced}
    if why := why_no_kernels():
        return {"route": STOCK, "route_reason": f"our kernels are not used: {why}"}
    if setting() == KERNELS:
        return {"route": KERNELS, "route_reason": forced}
    reason = "our kernels passed their test on this device"
    if replaced := [op for op in sources.plugins_own() if op in verdict().wrong]:
        reason += f", and replace the plugin's {', '.join(replaced)}"
    return {"route": KERNELS, "route_reason": reason}


def _known() -> Verdict | None:
    """Builds nothing: a verdict on our kernels means that they have been built before."""
    with_kernels = _test(Path()).known()
    if with_kernels is not None:
        return with_kernels if kernel_library.built()[0] is not None else _test(None).known()
    lacks_kernels = kernel_library.is_known_to_be_missing()
    return _test(None).known() if lacks_kernels else None


@cache
def _test(built: Path | None) -> DeviceTest:
    name = "plugin-fusions" if built is None else f"kernels-{sources.digest('host', 'shaders')}"
    return DeviceTest(name, f"{__package__}.checks:checks", (built,), _NOTICE)


def _slowness(found: Verdict) -> str:
    ours, stock = found.seconds.get(KERNELS, 0), found.seconds.get(STOCK, 0)
    if setting() == "auto" and stock and ours > stock * CLEARLY_SLOWER:
        return f"they are right, but {ours / stock:.1f} times slower than the plugin's"
    return ""
