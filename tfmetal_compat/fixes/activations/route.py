"""Whether activations run on our kernels or on the plugin's own. Loads no TensorFlow."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from tfmetal_compat._core import notices, settings
from tfmetal_compat._process import child
from tfmetal_compat.errors import UnavailableError, one_line
from tfmetal_compat.fixes.base import Details
from tfmetal_compat.fixes.device_tests import DeviceTest, Verdict
from tfmetal_compat.native import library, sources

VARIABLE = "TFMETAL_COMPAT_ROUTE"
# The last two are one route, under the two names that it has had.
KERNELS, STOCK, NO_PLUGIN_PASS = ROUTES = ("kernels", "stock", "no-plugin-pass")
CLEARLY_SLOWER = 1.25

_NOTICE = "testing the fast routes on this GPU, once; this can take a minute."


def setting() -> str:
    return settings.choice(VARIABLE, ("auto", *ROUTES))


def test() -> DeviceTest:
    """It covers our kernels, if they can be built, and the plugin's fused ones."""
    return _test(_library()[0])


def verdict(wait: bool = True) -> Verdict:
    """A forced route waits for no test."""
    if wait and setting() == "auto":
        return test().verdict()
    return _known() or Verdict(failure="it has not run")


def has_kernels() -> bool:
    """Whether our kernels are proven or forced, and loaded. The first call may run the test."""
    if setting() not in ("auto", KERNELS) or _library()[0] is None:
        return False
    return (setting() == KERNELS or verdict().passed(KERNELS)) and not _load_error()


def uses_kernels() -> bool:
    return has_kernels() and not _slowness(verdict())


def why_no_kernels() -> str:
    """Empty if they are in use. It starts no test."""
    if setting() not in ("auto", KERNELS):
        return f"{VARIABLE}={setting()}"
    built, reason = _library()
    if built is None:
        return reason
    known = verdict(wait=False)
    if setting() == "auto" and not known.passed(KERNELS):
        return known.problem(KERNELS)
    return _load_error() or _slowness(known)


def is_settled() -> bool:
    """Whether an op has asked for the route, here or in an earlier process."""
    asked = _library.cache_info().currsize > 0
    return setting() != "auto" or _known() is not None or (asked and _library()[0] is None)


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
        return with_kernels if _library()[0] is not None else _test(None).known()
    lacks_kernels = _library.cache_info().currsize > 0 and _library()[0] is None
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


@cache
def _library() -> tuple[Path | None, str]:
    """Our kernels' library, built now if need be; or why there is none."""
    try:
        with child.untimed():
            return library.path(), ""
    except (UnavailableError, OSError) as error:
        return None, one_line(str(error))


@cache
def _load_error() -> str:
    try:
        library.load()
    except UnavailableError as error:
        notices.warn(f"our kernels are not used: {one_line(error)}.")
        return one_line(error)
    return ""
