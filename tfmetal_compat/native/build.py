"""Compiles the host library into the cache, on first use."""

from __future__ import annotations

import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tfmetal_compat._core import cache
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.install import environment
from tfmetal_compat.native import sources, toolchain

_FLAGS = ("-std=c++17", "-O2", "-fPIC", "-shared", "-fvisibility=hidden")


def library_path(plugin: Path) -> Path:
    """The library for this TensorFlow and this plugin."""
    tensorflow = environment.tensorflow_folder()
    if sys.platform == "darwin":
        name = "libtfmetal_compat.dylib"
        linking = ["-arch", platform.machine(), *macos_linking(tensorflow)]
    else:
        # Here the plugin itself stands in for Apple's libraries, and hands out the buffer objects.
        name = "libtfmetal_compat.so"
        linking = ["-Wl,--no-as-needed,--wrap=TF_TensorData", str(plugin), "-ldl", "-pthread"]
    version = environment.installed_version(*environment.TENSORFLOW_DISTRIBUTIONS)
    key = environment.digest([sources.digest("host", "shaders"), version, _FLAGS, linking])

    def build(folder: Path) -> None:
        try:
            compile_library(toolchain.find_compiler(), tensorflow, linking, folder / name)
        except UnavailableError:
            if sys.platform != "darwin" or not os.environ.get("CXX"):
                raise
            # Conda and Homebrew set CXX to compilers that often cannot build for this system.
            compile_library(
                toolchain.find_compiler(use_cxx=False), tensorflow, linking, folder / name
            )

    return cache.built_folder(f"kernels-{key}", build) / name


def macos_linking(tensorflow: Path) -> list[str]:
    # Linked by name, as Apple's plugin is, so that a missing symbol stops the build and not a run.
    framework = tensorflow / "libtensorflow_framework.2.dylib"
    return [str(framework), "-Xlinker", "-rpath", "-Xlinker", str(tensorflow)]


def compile_library(
    compiler: Sequence[str], tensorflow: Path, linking: Sequence[str], target: Path
) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        scratch = Path(name)
        (scratch / "shader_text.inc").write_text(f'R"metal({sources.shader_text()})metal"', "utf-8")
        # One translation unit, since parsing the headers is most of the work.
        host = sources.folder() / "host"
        unit = scratch / "library.cc"
        unit.write_text("".join(f'#include "{path.name}"\n' for path in sorted(host.glob("*.cc"))))
        includes = ["-I", scratch, "-iquote", host, "-isystem", tensorflow / "include"]
        toolchain.run(compiler, *_FLAGS, *includes, unit, *linking, "-o", target)
