"""Compiles every shader with Apple's compiler, and runs the activations, without the plugin.

    python scripts/check_shaders_on_mac.py

It needs pyobjc-framework-Metal and TensorFlow. `scripts/dev mac-shaders` installs both.
"""

from __future__ import annotations

import struct
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import Metal
import numpy as np

from scripts.check_address_spaces import texts
from tests.kernels import checks
from tfmetal_compat.native import sources

_SHARED = Metal.MTLResourceStorageModeShared


class Gpu:
    def __init__(self) -> None:
        self.device = Metal.MTLCreateSystemDefaultDevice()
        if self.device is None:
            sys.exit("This machine has no Metal device.")
        self._queue, self.pipelines = self.device.newCommandQueue(), {}

    def compile(self, text: str) -> None:
        """With the options of kernels/host/pipelines.cc."""
        options = Metal.MTLCompileOptions.new()
        options.setLanguageVersion_(Metal.MTLLanguageVersion2_4)
        options.setFastMathEnabled_(False)
        library = _required(*self.device.newLibraryWithSource_options_error_(text, options, None))
        for name in library.functionNames():
            function = library.newFunctionWithName_(name)
            made = self.device.newComputePipelineStateWithFunction_error_(function, None)
            self.pipelines[str(name)] = _required(*made)

    def activation(self, op: str, x: np.ndarray) -> np.ndarray:
        params = struct.pack("QQQfI", x.size, 1, 1, checks.ALPHA, 0)  # As in shaders/launch.h.
        contents = x.tobytes(), x.tobytes(), bytes(x.nbytes), params
        buffers = [
            self.device.newBufferWithBytes_length_options_(each, len(each), _SHARED)
            for each in contents
        ]
        commands = self._queue.commandBuffer()
        encoder = commands.computeCommandEncoder()
        encoder.setComputePipelineState_(self.pipelines[f"{op}_{x.dtype.name}"])
        for index, buffer in enumerate(buffers):
            encoder.setBuffer_offset_atIndex_(buffer, 0, index)
        encoder.dispatchThreadgroups_threadsPerThreadgroup_((16, 1, 1), (128, 1, 1))
        encoder.endEncoding()
        commands.commit()
        commands.waitUntilCompleted()
        _required(commands.error() is None, commands.error())
        return np.frombuffer(buffers[2].contents().as_buffer(x.nbytes), x.dtype).astype(np.float64)


def _required(made: object, error: object) -> object:
    return made or sys.exit(f"Metal failed: {error}")


if __name__ == "__main__":
    gpu = Gpu()
    for text in texts():
        gpu.compile(text)
    for dtype in sources.DTYPES:
        checks.assert_accurate(dtype, gpu.activation)
    print(
        f"{gpu.device.name()}: {len(gpu.pipelines)} kernels compile, and the activations are right."
    )
