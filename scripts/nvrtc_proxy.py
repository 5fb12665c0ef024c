"""Runs the Metal shader text on an NVIDIA GPU, through NVRTC, for the scripts beside this one.

Needs PyTorch and CuPy with CUDA, and neither TensorFlow nor this package installed.
"""

from __future__ import annotations

import re
import runpy
from pathlib import Path

import numpy as np
import torch
from cupy.cuda import function, nvrtc

ROOT = Path(__file__).resolve().parent.parent
SOURCES = runpy.run_path(str(ROOT / "tfmetal_compat" / "native" / "sources.py"))
ACTIVATIONS: tuple[str, ...] = SOURCES["activations"]()
GRADIENTS: tuple[str, ...] = SOURCES["gradients"]()
DTYPES = {name: getattr(torch, name) for name in SOURCES["DTYPES"]}
ALPHA = float(np.float32(0.2))

_ENTRY_POINT = """
extern "C" __global__ void run_{name}(const {bits}* a, const {bits}* b, {bits}* out, ulong count,
                                      ulong channels, ulong run, float alpha) {{
  const compat::Params params = {{count, channels, run, alpha, 0}};
  {name}(a, b, out, params, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}}"""


class Kernels:
    """The compiled shaders, launched with the geometry that the host library uses."""

    def __init__(self) -> None:
        self.geometry, self._module = geometry(), load(cuda_text())

    def __call__(
        self,
        op: str,
        a: torch.Tensor,
        b: torch.Tensor | None = None,
        *,
        run: int = 1,
        out: torch.Tensor | None = None,
    ) -> torch.Tensor:
        b = a if b is None else b
        out = torch.full_like(a, 123.0) if out is None else out
        threads = self.geometry["kThreadsPerGroup"]
        per_group = threads * self.geometry["kElementsPerThread"]
        groups = min(-(-a.numel() // per_group), self.geometry["kMaxGroups"])
        words = [a.data_ptr(), b.data_ptr(), out.data_ptr(), a.numel(), b.numel(), run]
        kernel = self._module.get_function(f"run_{op}_{str(a.dtype).removeprefix('torch.')}")
        kernel((groups,), (threads,), (*map(np.uint64, words), np.float32(ALPHA)))
        return out


def geometry() -> dict[str, int]:
    launch = (ROOT / "kernels" / "shaders" / "launch.h").read_text()
    return {key: int(value) for key, value in re.findall(r"(k\w+) = (\d+)", launch)}


def load(text: str) -> function.Module:
    torch.zeros(1, device="cuda")  # Makes the context that the module is loaded into.
    module = function.Module()
    module.load(_compile(text))
    return module


def cuda_text() -> str:
    entry_points = [
        _ENTRY_POINT.format(name=f"{op}_{dtype}", bits="uint" if dtype == "float32" else "ushort")
        for op in SOURCES["kernel_ops"]()
        for dtype in DTYPES
    ]
    return SOURCES["shader_text"]() + "\n#undef device\n" + "".join(entry_points)


def describe() -> str:
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: a proxy for Apple's GPUs"


def verdict(label: str, value: float, target: str, met: bool) -> bool:
    print(f"{label}: {value:.3f} (target {target}): {'met' if met else 'MISSED'}")
    return met


def _compile(text: str) -> bytes:
    # Not through CuPy's RawModule, which turns on flushing to zero.
    options = [
        "--gpu-architecture=sm_{}{}".format(*torch.cuda.get_device_capability()),
        "--device-as-default-execution-space",
        f"--include-path={ROOT / 'kernels' / 'prelude' / 'cuda'}",
    ]
    program = nvrtc.createProgram(text, "kernels.metal", [], [])
    try:
        nvrtc.compileProgram(program, options)
    except nvrtc.NVRTCError as error:
        raise SystemExit(nvrtc.getProgramLog(program)) from error
    return nvrtc.getCUBIN(program)
