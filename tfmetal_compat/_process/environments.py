"""The environment of a child process of ours."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tfmetal_compat._core import settings
from tfmetal_compat._process import inheritance


def for_child(
    base: Mapping[str, str] | None = None, *, fixes: bool | None = None, **variables: str
) -> dict[str, str]:
    """`base`, by default this process's environment, with `variables` added.

    With `fixes=False` the child is raw: it gets only the fixes without which TensorFlow cannot
    run. With True they are on, but for those that the user skips. None leaves the user's setting.
    """
    env = inheritance.without_fixes(os.environ if base is None else base)
    env.pop(settings.DEVICE, None)  # Our children are there to examine the GPU.
    env.pop("TF_CONFIG", None)  # The child is no member of the user's cluster.
    if fixes is False:
        env.update({settings.MODE: "off", settings.RAW: "1"})
    elif fixes:
        env.pop(settings.RAW, None)
        env[settings.MODE] = "on" if settings.mode(env) == "on" else "auto"
    return {**env, **variables}
