"""Cross-compiles the host library for arm64 macOS, and checks each name that it needs there.

    python scripts/check_macos_build.py

Needs `ziglang` and `macholib`, and fetches macOS wheels. Exits with 1 if a name is unknown,
and with 3 if the wheels cannot be fetched.
"""

from __future__ import annotations

import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import ziglang

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from scripts import macho, macos_wheels
from tfmetal_compat.errors import EXIT_FINDINGS, EXIT_NOTHING_CHECKED, EXIT_OK
from tfmetal_compat.native import build, sources, toolchain

TENSORFLOWS = (("tensorflow-macos", "2.12.0"), ("tensorflow", "2.19.1"))
FRAMEWORK = "libtensorflow_framework.2.dylib"
# What proves a selector, a class or a runtime function. PyObjC lists only the methods whose types
# it cannot infer; MLX, which is Apple's, holds the whole list of metal-cpp.
WITNESSES = (
    ("tensorflow-metal", "1.2.0"),
    ("pyobjc-framework-Metal", "11.1"),
    ("pyobjc-core", "11.1"),
    ("mlx", "0.26.1"),
)
ZIG = (sys.executable, "-m", "ziglang")
TARGET = ("-target", "aarch64-macos.12.0")
CXX_RUNTIME = re.compile(r"__Z(N|NK|T[ISV]N?)?St|__Z(nw|dl)|.*__cxxabi|___cxa_|___gxx_")


def symbol_problems(name: str, version: str, scratch: Path) -> list[str]:
    """Builds against one real wheel. Whatever macOS does not provide, its framework must."""
    members = [f"*/{FRAMEWORK}", "tensorflow/include/*/c/*.h", "tensorflow/include/*/platform/*.h"]
    wheel = macos_wheels.download(name, version)
    tensorflow = macos_wheels.unpack(wheel, members, scratch / version) / "tensorflow"
    unit, library = scratch / f"{version}.o", scratch / f"{version}.dylib"
    build.compile_library([*ZIG, "c++", *TARGET], tensorflow, ["-c", "-Wall", "-Werror"], unit)
    # Linked as C, or Zig would spend minutes on building a C++ library that every Mac has.
    linking = [*build.macos_linking(tensorflow), "-undefined", "dynamic_lookup"]
    toolchain.run([*ZIG, "cc", *TARGET], "-shared", unit, *linking, "-o", library)
    exports = macho.read(tensorflow / FRAMEWORK).exports
    needed = [
        item.symbol
        for item in macho.read(library).imports
        if "libSystem" not in (item.library or "") and not CXX_RUNTIME.match(item.symbol)
    ]
    print(f"TensorFlow {version}: built; {len(needed)} of its symbols are needed")
    missing = [symbol for symbol in needed if symbol not in exports]
    return [f"{FRAMEWORK} of TensorFlow {version} lacks {symbol}" for symbol in missing]


def host_names() -> set[str]:
    """The selectors, classes and functions that the host code names in strings."""
    text = "".join(path.read_text("utf-8") for path in (sources.folder() / "host").iterdir())
    calls = re.finditer(r"\b(?:Send|RespondsTo|Find|get_class)(?:<.*?>)?\(", text)
    return {name for call in calls for name in _literal_arguments(text[call.end() :])}


def unknown_names(names: Iterable[str]) -> list[str]:
    system = Path(ziglang.__file__).parent / "lib" / "libc" / "darwin" / "libSystem.tbd"
    known = set(re.findall(rb"\b_(dispatch_\w+)", system.read_bytes()))
    for witness in WITNESSES:
        with zipfile.ZipFile(macos_wheels.download(*witness)) as wheel:
            for member in wheel.namelist():
                if member.endswith((".dylib", ".so", "_metadata.py")):
                    known.update(re.findall(rb'(?<=[\0"])_?([\w:]+)(?=[\0"])', wheel.read(member)))
    return sorted(name for name in names if name.encode() not in known)


def _literal_arguments(text: str) -> Iterator[str]:
    """The string literals among a call's own arguments, which `text` starts with."""
    depth = 1
    for token in re.finditer(r'"([^"]*)"|[()]', text):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0:
            return
        if depth == 1 and token[1]:
            yield token[1]


def main() -> int:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            problems = [p for wheel in TENSORFLOWS for p in symbol_problems(*wheel, Path(scratch))]
        names = host_names()
        problems += [f"no macOS wheel knows {name!r}" for name in unknown_names(names)]
    except macos_wheels.Unreachable as error:
        print(f"Nothing was checked, as the wheels cannot be fetched: {error}", file=sys.stderr)
        return EXIT_NOTHING_CHECKED
    print(f"Objective-C: {len(names)} selectors, classes and runtime functions looked up")
    print("\n".join(problems) or "Every name exists on macOS.")
    return EXIT_FINDINGS if problems else EXIT_OK


if __name__ == "__main__":
    sys.exit(main())
