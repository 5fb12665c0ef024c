"""The simulator's Metal stream catches each breach of the protocol, made here through ctypes."""

import ctypes
import os
import signal
from ctypes import c_char_p, c_ulong, c_void_p

import pytest

from tfmetal_compat.native import library

SOURCE = b"""#include <metal_stdlib>
kernel void fill(device float* out [[buffer(0)]], uint id [[thread_position_in_grid]]) {
  out[id] = 1.0f;
}"""


class Size(ctypes.Structure):
    _fields_ = (("width", c_ulong), ("height", c_ulong), ("depth", c_ulong))


class Host:
    """A small host that follows the protocol, but for one mistake."""

    def __init__(self, mistake):
        self.mistake = mistake
        self.runtime = ctypes.CDLL(str(library.apple_plugin()))
        self.stream = self.send(self.call("objc_lookUpClass", b"MetalStreamWrapper"), "alloc")
        five = (ctypes.c_int64 * 1)(5)
        self.tensor = self.call("TF_AllocateTensor", 1, five, 1, c_ulong(20))

    def call(self, name, *arguments):
        function = self.runtime[name]
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def send(self, receiver, selector, *arguments):
        if self.mistake == f"no {selector}":
            return None
        words = [c_ulong(a) if isinstance(a, int) else a for a in arguments]
        return self.call("objc_msgSend", receiver, c_char_p(selector.encode()), *words)

    def string(self, text):
        return self.send(self.call("objc_lookUpClass", b"NSString"), "stringWithUTF8String:", text)

    def pipeline(self, device):
        options = self.send(self.call("objc_lookUpClass", b"MTLCompileOptions"), "alloc")
        self.send(options, "setFastMathEnabled:", 0)
        self.send(options, "setMathMode:", 0)
        self.send(options, "setMathFloatingPointFunctions:", 1)
        source = self.string(SOURCE)
        shaders = self.send(device, "newLibraryWithSource:options:error:", source, options, None)
        function = self.send(shaders, "newFunctionWithName:", self.string(b"fill"))
        pipeline = self.send(device, "newComputePipelineStateWithFunction:error:", function, None)
        self.send(options, "release")
        self.send(function, "release")
        return pipeline

    def encode(self, _context):
        pool = None if self.mistake == "no pool" else self.call("objc_autoreleasePoolPush")
        self.commands = self.send(self.stream, "currentCommandBuffer")
        pipeline = self.pipeline(self.send(self.commands, "device"))
        buffer = self.call("__wrap_TF_TensorData", self.tensor)
        if self.mistake == "read":
            ctypes.string_at(buffer, 4)
        encoder = self.send(self.commands, "computeCommandEncoder")
        self.send(encoder, "setComputePipelineState:", pipeline)
        self.send(encoder, "setBuffer:offset:atIndex:", buffer, 0, 0)
        threads = Size({"one too many": 6, "far too many": 999}.get(self.mistake, 5), 1, 1)
        self.send(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", Size(1, 1, 1), threads)
        self.send(encoder, "endEncoding")
        self.send(self.stream, "commit")
        self.call("objc_autoreleasePoolPop", pool)

    def run(self):
        if self.mistake == "no queue":
            self.encode(None)
        work = ctypes.CFUNCTYPE(None, c_void_p)(self.encode)
        self.call("dispatch_sync_f", self.send(self.stream, "queue"), None, work)
        if self.mistake == "kept":
            self.send(self.commands, "computeCommandEncoder")
        return list(
            (ctypes.c_float * 5).from_address(self.call("TF_TensorData", self.tensor).value)
        )


def in_a_fork(mistake, log):
    """A breach ends the process, and a fork is far cheaper than importing TensorFlow again."""
    import tensorflow  # noqa: F401

    child = os.fork()
    if child == 0:
        right = False
        try:
            signal.alarm(120)
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
            right = Host(mistake).run() == [1.0] * 5
        finally:
            os._exit(0 if right else 1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), log.read_text()


@pytest.mark.device
def test_a_host_that_follows_the_protocol_gets_its_result(fixes_off, tmp_path):
    assert in_a_fork(None, tmp_path / "log") == (0, "")


@pytest.mark.device
@pytest.mark.parametrize(
    ("mistake", "breach"),
    [
        ("no queue", "work off the queue"),
        ("no endEncoding", "an open encoder"),
        ("no commit", "never committed"),
        ("kept", "a released object"),
        ("read", "a host read"),
        ("one too many", "a write out of bounds in fill"),
        ("far too many", "write out of bounds in fill"),
        ("no release", "a leak: a MTL"),
        ("no pool", "no autorelease pool"),
        ("no setFastMathEnabled:", "fast math"),
        ("no setMathFloatingPointFunctions:", "fast math"),
    ],
)
def test_a_breach_ends_the_process(fixes_off, mistake, breach, tmp_path):
    code, log = in_a_fork(mistake, tmp_path / "log")
    assert code == -signal.SIGABRT
    assert breach in log
