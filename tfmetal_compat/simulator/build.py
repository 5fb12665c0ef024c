"""Compiles the simulator into the cache, on first use."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tfmetal_compat._core import cache, notices
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.install import environment
from tfmetal_compat.native import toolchain
from tfmetal_compat.simulator import registry

# TensorFlow loads tensorflow-plugins/*.so from each sys.path entry with this in its name.
SITE = "site-packages"
LIBRARY = Path(environment.PLUGIN_FOLDER, "libmetal_plugin.so")
STUBS = "simulator-stubs"

_HERE = Path(__file__).parent
_NATIVE = _HERE / "native"
_STARTUP = _HERE / "startup.py"
_COMPILE_FLAGS = ("-std=c++17", "-O1", "-fPIC", "-pthread", "-fvisibility-inlines-hidden")
_LINK_FLAGS = ("-pthread", "-ldl")
_HEADERS = ("c_api.h", "kernels*.h", "tf_*.h", "eager/c_api*.h", "experimental/*/*.h")


def site_folder() -> Path:
    """The folder to put on PYTHONPATH. It is rebuilt when a source, header or compiler changes."""
    include = environment.tensorflow_folder() / "include"
    try:
        compiler = toolchain.find_compiler()
        name = f"simulator-{_build_key(compiler, include)}"
        return cache.built_folder(name, lambda root: _build(root / SITE, compiler, include)) / SITE
    except (UnavailableError, OSError) as error:
        raise UnavailableError(
            "Cannot build the simulator, which needs a C++17 compiler (Debian and Ubuntu: "
            f"`apt install g++`; CXX names another): {error}"
        ) from error


def _build_key(compiler: list[str], include: Path) -> str:
    sources = [Path(__file__), _STARTUP, registry.TABLE, *_NATIVE.rglob("*")]
    headers = [path for pattern in _HEADERS for path in (include / "tensorflow/c").glob(pattern)]
    contents = hashlib.sha256()
    for path in [*sorted(sources), *sorted(headers)]:
        if path.is_file():
            contents.update(path.name.encode() + path.read_bytes())
    program = os.stat(compiler[0])
    return environment.digest([contents.hexdigest(), compiler, program.st_size, program.st_mtime])


def _build(site: Path, compiler: list[str], include: Path) -> None:
    notices.inform("building the simulated METAL device, once")
    (site / LIBRARY).parent.mkdir(parents=True)
    (site / STUBS).mkdir()
    shutil.copyfile(_STARTUP, site / "sitecustomize.py")
    with tempfile.TemporaryDirectory(dir=site) as name, ThreadPoolExecutor() as pool:
        scratch = Path(name)
        flags = [*_COMPILE_FLAGS, "-isystem", include, "-I", _NATIVE, "-I", scratch]
        (scratch / "registrations.inc").write_text(registry.as_source())
        units = _write_units(scratch)
        jobs = [
            pool.submit(toolchain.run, compiler, *flags, "-c", unit, "-o", f"{unit}.o")
            for unit in units
        ]
        libraries = _stub_libraries(compiler, scratch, site / STUBS)
        for job in jobs:
            job.result()
        toolchain.run(
            compiler,
            *("-shared", "-o", site / LIBRARY, *(f"{unit}.o" for unit in units), *_LINK_FLAGS),
            *("-Wl,--no-as-needed", *libraries, f"-Wl,-rpath,$ORIGIN/../{STUBS}"),
        )


def _write_units(scratch: Path) -> list[Path]:
    """One translation unit for each folder, since parsing the headers is much of the work."""
    units = []
    for index, folder in enumerate(sorted({path.parent for path in _NATIVE.rglob("*.cc")})):
        sources = sorted(path.relative_to(_NATIVE) for path in folder.glob("*.cc"))
        units.append(scratch / f"unit{index}.cc")
        units[-1].write_text("".join(f'#include "{source}"\n' for source in sources))
    return units


def _stub_libraries(compiler: list[str], scratch: Path, kept: Path) -> list[Path]:
    """Empty libraries named as the two that hold the C API, which load before any plugin.

    TensorFlow 2.11 has no libtensorflow_cc; there the loader finds ours, which points at the
    library that it used instead.
    """

    def stub(path: Path, *needed: Path) -> Path:
        empty = ("-shared", "-nostdlib", "-x", "c++", os.devnull, "-x", "none")
        toolchain.run(
            compiler, *empty, f"-Wl,-soname,{path.name},--no-as-needed", *needed, "-o", path
        )
        return path

    pywrap = stub(scratch / "_pywrap_tensorflow_internal.so")
    return [
        stub(scratch / "libtensorflow_framework.so.2"),
        stub(kept / "libtensorflow_cc.so.2", pywrap),
    ]
