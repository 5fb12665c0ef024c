"""The simulator's shader compiler: Metal source in, a library for this CPU out.

native/metal/ starts it when it is handed source, and runs the entry points written here.
"""

from __future__ import annotations

import re
import shlex
import sys
from pathlib import Path

from tfmetal_compat._core import cache
from tfmetal_compat._process import workers
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.install import environment
from tfmetal_compat.native import sources, toolchain

COMMAND_VARIABLE = "TFMETAL_COMPAT_SIM_SHADER_COMPILER"

_STRICT = ("-x", "c++", "-std=c++14", "-nostdinc", "-fno-builtin", "-Werror=double-promotion")
_BUILD = ("-O1", "-ffp-contract=off", "-fPIC", "-shared", "-Wno-attributes", "-Wl,--no-undefined")
_KERNEL = re.compile(r"\[\[metal_kernel\]\]\s*static\s+void\s+(\w+)\s*\((.*?)\)\s*\{", re.DOTALL)
_PARAMETER = re.compile(r"\s*(?P<type>.*?)\s*\w+\s*\[\[(?P<role>\w+)(\((?P<index>\d+)\))?\]\]\s*")
_GRID_VALUES = {
    "thread_position_in_grid": "id",
    "threads_per_grid": "threads",
    "threads_per_simdgroup": "1",
}
# Its `Binding` is that of native/metal/shader.h.
_ENTRY_POINT = """
extern "C" const Binding bindings_{name}[] = {{{bindings}{{-1, false, 0}}}};
extern "C" void run_{name}(void** buffers, uint threads) {{
  for (uint id = 0; id < threads; ++id) {name}({arguments});
}}"""
_BINDING = "\nstruct Binding { int index; bool written; ulong least_bytes; };"


def command() -> str:
    """A shell command that reads source and prints a library, or the compiler's errors."""
    return shlex.join(workers.python_command(f"from {__name__} import main; main()"))


def main() -> None:
    # The bytes, not the path: without a writable cache the file ends with this process.
    try:
        answer = compile_source(sys.stdin.buffer.read().decode()).read_bytes()
    except (UnavailableError, OSError) as error:
        answer = str(error).encode(errors="replace")
    sys.stdout.buffer.write(answer)


def compile_source(text: str) -> Path:
    def build(folder: Path) -> None:
        compiler = [*toolchain.find_compiler(), *_STRICT]
        source = folder / "program_source"
        source.write_text(text, "utf-8")
        prelude = sources.folder() / "prelude" / "cpu"
        expanded = toolchain.run(compiler, "-E", "-P", "-I", prelude, source)
        entry_points = [_entry_point(*kernel) for kernel in _KERNEL.findall(expanded)]
        source.write_text("".join([expanded, _BINDING, *entry_points]), "utf-8")
        toolchain.run(compiler, *_BUILD, source, "-o", folder / "shaders.so", "-lm")

    key = environment.digest([text, sources.digest("prelude"), Path(__file__).read_text("utf-8")])
    return cache.built_folder(f"simulator-shaders-{key}", build) / "shaders.so"


def _entry_point(name: str, parameters: str) -> str:
    """Passes each parameter what its attribute asks for."""
    arguments, bindings = [], ""
    for parameter in parameters.split(","):
        match = _PARAMETER.fullmatch(parameter)
        kind, role, index = match.group("type", "role", "index") if match else ("", "", "")
        if role in _GRID_VALUES and kind == "uint":
            arguments.append(_GRID_VALUES[role])
        elif role == "buffer" and kind.startswith(("volatile", "const")) and kind[-1] in "*&":
            target, is_pointer = kind[:-1], kind[-1] == "*"
            arguments.append(f"{'' if is_pointer else '*'}static_cast<{target}*>(buffers[{index}])")
            written = str("const" not in target.split()).lower()
            bindings += f"{{{index}, {written}, sizeof({target})}}, "
        else:
            raise UnavailableError(f"error: {name} cannot take `{parameter.strip()}`")
    return _ENTRY_POINT.format(name=name, bindings=bindings, arguments=", ".join(arguments))
