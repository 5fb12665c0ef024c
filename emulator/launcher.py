"""Builds the emulator's device, and gives the environment in which TensorFlow finds it.

The device is the simulator's, with Apple's kernels and graph pass in place of the simulated ones:
its library defines those two entry points, and links the simulator's library for the rest.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import emulator
from emulator import downloads
from tfmetal_compat import simulator
from tfmetal_compat._core import cache
from tfmetal_compat.errors import InputError
from tfmetal_compat.install.environment import PLUGIN_FOLDER, digest, tensorflow_folder
from tfmetal_compat.native import toolchain
from tfmetal_compat.simulator import build as simulator_build

_HERE = Path(__file__).resolve().parent
_FLAGS = ("-std=c++17", "-O1", "-Wall", "-Wextra", "-fPIC")


def environment(release: str, base: Mapping[str, str] | None = None) -> dict[str, str]:
    """`base` (by default this process's environment) with this release of the plugin added."""
    own = _variables(release)
    env = simulator.environment([], base)
    simulator_site, *path = env["PYTHONPATH"].split(os.pathsep)
    site = _site_folder(release, Path(simulator_site))
    return {**env, **own, "PYTHONPATH": os.pathsep.join([str(site), *path])}


def registry(release: str) -> str:
    """Apple's kernels as JSON: a line for each op and set of host-memory arguments."""
    return _ask_registry(release).decode()


def _variables(release: str) -> dict[str, str]:
    if release not in emulator.RELEASES:
        raise InputError(f"{release} is none of the releases {', '.join(emulator.RELEASES)}.")
    downloads.fetch(release)
    return {
        emulator.HOME_VARIABLE: str(downloads.home()),
        emulator.BUILD_VARIABLE: str(_processor_folder()),
        emulator.COMMAND_VARIABLE: f"exec {shlex.join(_command('server'))}",
        emulator.RELEASE_VARIABLE: release,
    }


def _command(module: str) -> list[str]:
    code = f"import sys; sys.path.append({str(_HERE.parent)!r})\n"
    code += f"from emulator.macos.{module} import main; main()"
    return [str(downloads.python()), "-I", "-c", code]


def _ask_registry(release: str, *options: str) -> bytes:
    command = [*_command("registry"), *options]
    return subprocess.check_output(command, env={**os.environ, **_variables(release)})


def _contents(*patterns: str) -> list[str]:
    return [path.read_text() for pattern in patterns for path in sorted(_HERE.glob(pattern))]


def _compile(*arguments: object) -> None:
    toolchain.run(toolchain.find_compiler(), *_FLAGS, *arguments)


def _processor_folder() -> Path:
    (unicorn,) = downloads.home().glob("venv/lib/*/site-packages/unicorn")

    def build(folder: Path) -> None:
        _compile(
            *("-O2", "-shared", "-isystem", unicorn / "include", _HERE / "macos" / "cpu.cc"),
            *(unicorn / "lib" / "libunicorn.so.2", f"-Wl,-rpath,{unicorn / 'lib'}"),
            *("-o", folder / "libcpu.so"),
        )

    key = digest([_contents("macos/cpu.cc"), str(unicorn)])
    return cache.built_folder(f"emulator-processor-{key}", build)


def _device_object() -> Path:
    include = tensorflow_folder() / "include"

    def build(folder: Path) -> None:
        # One translation unit, since parsing the headers is most of the work.
        unit = folder / "device.cc"
        unit.write_text("".join(f'#include "{path}"\n' for path in _HERE.glob("device/*.cc")))
        _compile("-isystem", include, "-c", unit, "-o", folder / "device.o")

    key = digest([_contents("device/*"), str(include)])
    return cache.built_folder(f"emulator-device-{key}", build) / "device.o"


def _site_folder(release: str, simulator_site: Path) -> Path:
    device = _device_object()
    key = digest([release, str(device), str(simulator_site), _contents("**/*.py")])

    def build(folder: Path) -> None:
        site = folder / simulator_build.SITE
        (site / PLUGIN_FOLDER).mkdir(parents=True)
        shutil.copyfile(simulator_site / "sitecustomize.py", site / "sitecustomize.py")
        (site / "registry").write_bytes(_ask_registry(release, "--message"))
        # Verdicts are stored by the plugin's digest, so the key goes into the library.
        _compile(
            *("-shared", device, f"-Wl,--build-id=0x{key},--no-as-needed"),
            *(simulator_site / simulator_build.LIBRARY, "-ldl", "-pthread"),
            *("-o", site / PLUGIN_FOLDER / f"libmetal_emulated_{release}.so"),
        )

    return cache.built_folder(f"emulator-{release}-{key}", build) / simulator_build.SITE
