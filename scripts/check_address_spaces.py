"""Checks the address spaces of our shaders, written and generated, without Apple's compiler.

With its generic address space off, clang's C++ for OpenCL has Metal's rules for them.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tfmetal_compat.fusion import compiler, samples
from tfmetal_compat.native import sources

_OFF = "generic_address_space pipes device_enqueue program_scope_global_variables fp64"
_FLAGS = [
    *("-x", "clcpp", "-cl-std=clc++2021", "-target", "spir64", "-cl-no-stdinc", "-fsyntax-only"),
    *("-Wno-unknown-attributes", "-I", str(sources.folder() / "prelude" / "opencl"), "-Xclang"),
    "-cl-ext=-cl_khr_fp64," + ",".join(f"-__opencl_c_{name}" for name in _OFF.split()),
]


def find_clang() -> str | None:
    return next(filter(None, (shutil.which(f"clang-{major}") for major in range(25, 18, -1))), None)


def texts() -> list[str]:
    kernels = [
        k for sample in samples.all_samples() for k in compiler.plan(sample.view())[1].values()
    ]
    generated = {kernel.name: kernel.source for kernel in kernels}
    return [
        sources.shader_text(),
        "\n".join([sources.shader_text("generated.h"), *generated.values()]),
    ]


def errors(text: str, folder: Path) -> str:
    (folder / "shaders.metal").write_text(text)
    command = [str(find_clang()), *_FLAGS, str(folder / "shaders.metal")]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stderr if result.returncode else ""


if __name__ == "__main__":
    if find_clang() is None:
        sys.exit("This needs clang 19 or later, as clang-19 or the like on the PATH.")
    with tempfile.TemporaryDirectory() as name:
        sys.exit("".join(errors(text, Path(name)) for text in texts()) or 0)
