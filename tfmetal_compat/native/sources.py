"""The sources of the kernels, and the list of ops that they cover."""

from __future__ import annotations

import hashlib
import re
from functools import cache
from pathlib import Path

OP_PREFIX = "TfMetalCompat"
DTYPES = ("float32", "float16", "bfloat16")

_LOCAL_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)


def folder() -> Path:
    """kernels/, which a wheel holds inside this package and a checkout beside it."""
    here = Path(__file__).resolve().parent
    packaged = here / "kernels"
    return packaged if packaged.is_dir() else here.parents[1] / "kernels"


def activations() -> tuple[str, ...]:
    return _listed("ACTIVATION")


def gradients() -> tuple[str, ...]:
    return _listed("GRADIENT")


def plugins_own() -> tuple[str, ...]:
    """These stay the plugin's, unless the device test finds them wrong."""
    return ("Tanh", "Sigmoid", "Erf", "TanhGrad", "SigmoidGrad")


def kernel_ops() -> tuple[str, ...]:
    """The name of each custom op, without its prefix."""
    return (*activations(), *gradients(), *(f"Bias{op}" for op in activations()))


@cache
def shader_text(start: str = "kernels.metal") -> str:
    """The shaders as one text: Metal's run-time compiler cannot open our files."""
    seen: set[str] = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (folder() / "shaders" / name).read_text("utf-8").replace("#pragma once\n", "")
        return _LOCAL_INCLUDE.sub(lambda match: expand(match[1]), text)

    return expand(start)


@cache
def digest(*parts: str) -> str:
    """A hash of the files in these subfolders."""
    paths = sorted(path for part in parts for path in (folder() / part).rglob("*"))
    content = b"\0".join(path.read_bytes() for path in paths if path.is_file())
    return hashlib.sha256(content).hexdigest()[:16]


@cache
def _listed(macro: str) -> tuple[str, ...]:
    text = (folder() / "shaders" / "ops.def").read_text("utf-8")
    return tuple(re.findall(rf"^{macro}\((\w+)\)", text, re.MULTILINE))
