"""The environment variables that steer the package."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tfmetal_compat._core import notices

MODE = "TFMETAL_COMPAT"
SKIP = "TFMETAL_COMPAT_SKIP"
CACHE = "TFMETAL_COMPAT_CACHE"
DEVICE = "TFMETAL_COMPAT_DEVICE"
# Set by the simulator's launcher, to the faults that are on or to "none".
SIMULATED_FAULTS = "TFMETAL_COMPAT_SIM_FAULTS"
# Set by the emulator's launcher, to the release of Apple's plugin that it runs.
EMULATED = "TFMETAL_COMPAT_EMULATED"
# With the mode "off" in a child of ours: it still gets the fixes that TensorFlow needs to run.
RAW = "_TFMETAL_COMPAT_RAW"
# Apple's switch for its graph pass, and the mark that it was we who set it.
TURN_OFF_PASS = "TURN_OFF_REMAPPER"
WE_TURNED_OFF_PASS = "_TFMETAL_COMPAT_TURNED_OFF_PASS"

_SPELLINGS = {
    **dict.fromkeys(["1", "true", "yes", "y", "enable", "enabled"], "on"),
    **dict.fromkeys(["0", "false", "no", "n", "disable", "disabled"], "off"),
}


def choice(variable: str, choices: tuple[str, ...], env: Mapping[str, str] = os.environ) -> str:
    """The variable's value, in any case. The first choice is the default.

    A wrong value gets a warning, not an error: a setting must not stop a working script.
    """
    given = env.get(variable, "").strip()
    value = _SPELLINGS.get(given.lower(), given.lower())
    if value in choices:
        return value
    if given:
        notices.warn(f"{variable}={given!r} is none of {', '.join(choices)}; using {choices[0]}.")
    return choices[0]


def split_names(text: str) -> list[str]:
    """Splits a list such as "a, b c"."""
    return text.replace(",", " ").replace(";", " ").split()


def mode(env: Mapping[str, str] = os.environ) -> str:
    return choice(MODE, ("auto", "on", "off"), env)


def hides_gpu() -> bool:
    return choice(DEVICE, ("gpu", "cpu")) == "cpu"


def skipped_fixes() -> list[str]:
    return split_names(os.environ.get(SKIP, ""))


def simulated_faults(env: Mapping[str, str] = os.environ) -> list[str] | None:
    """The simulator's faults, or None outside the simulator."""
    value = env.get(SIMULATED_FAULTS)
    if value is None:
        return None
    return sorted(name for name in split_names(value) if name != "none")
