"""The environment in which a child process finds the simulated device."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from tfmetal_compat._core import settings
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.install import plugins
from tfmetal_compat.install.environment import (
    TENSORFLOW_DISTRIBUTIONS,
    installed_version,
    plugin_libraries,
    site_folders,
    tensorflow_folder,
)
from tfmetal_compat.simulator import build, shaders
from tfmetal_compat.simulator.faults import resolve


def environment(
    faults: str | Iterable[str] | None = None, base: Mapping[str, str] | None = None
) -> dict[str, str]:
    """`base` (by default this process's environment) with the simulated METAL device added.

    `faults` are names from `FAULTS`; None means `DEFAULT_FAULTS`, and so does the name "default".
    The first call builds the device.
    """
    chosen = resolve(faults)
    if not sys.platform.startswith("linux"):
        raise UnavailableError(
            "The simulator runs on Linux only. On a Mac, leave out --simulate to use the real GPU."
        )
    _refuse_cuda_build()
    env = dict(os.environ if base is None else base)
    path = [entry for entry in _python_path(env) if not _is_simulator(entry)]
    _refuse_second_metal_plugin(env, path)
    site = str(build.site_folder())
    if os.pathsep in site:
        raise UnavailableError(
            f"The simulator cannot be loaded from {site}, as PYTHONPATH cannot hold a "
            f"{os.pathsep!r}. Set {settings.CACHE} to another folder."
        )
    env["PYTHONPATH"] = os.pathsep.join([site, *path])
    env[settings.SIMULATED_FAULTS] = ",".join(chosen) or "none"
    env[shaders.COMMAND_VARIABLE] = shaders.command()
    # oneDNN gives x86 CPUs channels-first kernels that a Mac lacks.
    env["TF_ENABLE_ONEDNN_OPTS"] = "0"
    if "fused_relu_dropped_remapper" in chosen:
        env["TF_USE_CUBLASLT"] = "1"  # Or TensorFlow's remapper does not fuse MatMul on a GPU.
    return env


def set_faults(faults: str | Iterable[str] | None) -> None:
    """Replaces the faults of this process, which must have imported TensorFlow on the simulator.

    Launch counts start again. Graphs that have already run stay fused as they were.
    """
    names = ",".join(resolve(faults)) or "none"
    for site in filter(_is_simulator, sys.path):
        try:
            library = ctypes.CDLL(str(site / build.LIBRARY), mode=os.RTLD_NOLOAD)
        except OSError:
            continue
        library.TfMetalCompatSimSetFaults(names.encode())
        os.environ[settings.SIMULATED_FAULTS] = names
        return
    raise UnavailableError(
        "The simulator is not loaded here. Start Python with simulator.environment(), "
        "and import TensorFlow before calling set_faults()."
    )


def _python_path(env: Mapping[str, str]) -> list[str]:
    return env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []


def _is_simulator(entry: str | Path) -> bool:
    return os.path.isdir(os.path.join(entry, build.STUBS))


def _refuse_cuda_build() -> None:
    """Its own kernels claim every GPU, and fail on the simulator at the first op."""
    facts = tensorflow_folder() / "python" / "platform" / "build_info.py"
    if facts.is_file() and re.search(r"is_(cuda|rocm)_build'\W+True", facts.read_text()):
        wanted = f"tensorflow-cpu=={installed_version(*TENSORFLOW_DISTRIBUTIONS)}"
        raise UnavailableError(
            "The simulator needs TensorFlow's CPU build, and this is its CUDA build. Run: "
            f"pip uninstall -y tensorflow && pip install --force-reinstall --no-deps {wanted}"
        )


def _refuse_second_metal_plugin(env: Mapping[str, str], path: list[str]) -> None:
    """TensorFlow aborts if two plugins register the platform METAL."""
    not_inherited = {Path(entry).absolute() for entry in _python_path(os.environ)}
    sites = [site for site in site_folders() if site not in not_inherited]
    sites += [Path(entry) for entry in path if build.SITE in entry]
    libraries = plugin_libraries(site for site in sites if not _is_simulator(site))
    if env.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH"):
        libraries.append(Path(env["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"]))
    for library in libraries:
        if plugins.is_metal(str(library)):
            raise UnavailableError(
                f"Another METAL plugin is already on the path ({library}), and TensorFlow cannot "
                "load two. Leave out --simulate to use that one, or take it off the path."
            )
