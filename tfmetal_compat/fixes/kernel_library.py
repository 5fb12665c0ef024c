"""Whether the library that runs our Metal kernels can be had. Loads no TensorFlow."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from tfmetal_compat._core import notices, settings
from tfmetal_compat._process import child
from tfmetal_compat.errors import UnavailableError, one_line
from tfmetal_compat.native import library

VARIABLE = "TFMETAL_COMPAT_ROUTE"
# The last two are one route, under the two names that it has had.
KERNELS, STOCK, NO_PLUGIN_PASS = ROUTES = ("kernels", "stock", "no-plugin-pass")


def setting() -> str:
    return settings.choice(VARIABLE, ("auto", *ROUTES))


def why_unavailable() -> str:
    """Empty if the user allows our kernels, and they are built. It builds them if need be."""
    return built()[1] if setting() in ("auto", KERNELS) else f"{VARIABLE}={setting()}"


def is_known_to_be_missing() -> bool:
    return built.cache_info().currsize > 0 and built()[0] is None


@cache
def built() -> tuple[Path | None, str]:
    """The library, or why there is none."""
    try:
        with child.untimed():
            return library.path(), ""
    except (UnavailableError, OSError) as error:
        return None, one_line(str(error))


@cache
def load_error() -> str:
    try:
        library.load()
    except UnavailableError as error:
        notices.warn(f"our kernels are not used: {one_line(error)}.")
        return one_line(error)
    return ""
