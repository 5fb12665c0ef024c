"""Compilers: the strict prelude, a Mac without developer tools, and the build for macOS."""

import ctypes
import shutil
import struct
import sys

import pytest

from tests import support
from tfmetal_compat._core import settings
from tfmetal_compat.errors import EXIT_NOTHING_CHECKED, UnavailableError
from tfmetal_compat.install import environment
from tfmetal_compat.native import library, sources, toolchain
from tfmetal_compat.simulator import shaders

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="The simulator runs on Linux only.")


def kernel(body, header=""):
    signature = "kernel void k(device float* x [[buffer(0)]])"
    return f"#include <metal_stdlib>\n{header}\n{signature} {{ {body}; }}"


@on_linux
@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (kernel("double y = x[0]"), "double"),
        (kernel("x[0] = metal::erf(x[0])"), "erf"),
        (kernel("x[0] = expm1(x[0])"), "expm1"),
        (kernel("x[0] = metal::log1p(x[0])"), "log1p"),
        (kernel("bfloat y"), "bfloat"),
        (kernel("float* y = x"), "conversion|discard|initialize"),
        (kernel("x[0] = 0", "#include <cmath>"), "cmath"),
        (kernel("x[0] = elsewhere()", "float elsewhere();"), "undefined"),
        (kernel("x[0] = 0").replace("device ", ""), "cannot take"),
        (kernel("x[0] = 0").replace("buffer(0)", "bufer(0)"), "cannot take"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_the_prelude_refuses_what_metal_lacks(source, complaint, monkeypatch, tmp_path):
    monkeypatch.setenv(settings.CACHE, str(tmp_path))
    with pytest.raises(UnavailableError, match=complaint):
        shaders.compile_source(source)


@on_linux
@pytest.mark.parametrize("threads", [1, 3, 64])
def test_the_loop_is_right_for_any_number_of_threads(threads):
    """The host caps the grid, so the largest tensors give each thread many packs."""
    compiled = ctypes.CDLL(str(shaders.compile_source(sources.shader_text())))
    count = 7 * 29
    x, bias = (ctypes.c_float * count)(*range(-100, count - 100)), (ctypes.c_float * 7)(*range(7))
    out = (ctypes.c_float * count)()
    params = ctypes.create_string_buffer(struct.pack("QQQfI", count, 7, 1, 0, 0))
    buffers = (ctypes.c_void_p * 4)(*map(ctypes.addressof, (x, bias, out, params)))
    compiled.run_BiasRelu_float32(buffers, threads)
    assert list(out) == [max(x[i] + i % 7, 0) for i in range(count)]


@pytest.mark.no_tensorflow
def test_a_mac_without_developer_tools_starts_no_compiler(monkeypatch):
    started = []

    def run(program, *arguments):
        started.append(program[0])
        raise UnavailableError("xcode-select: error: unable to get active developer directory")

    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(shutil, "which", lambda program: program)
    monkeypatch.setattr(toolchain.os.path, "realpath", lambda path: path)
    monkeypatch.setattr(toolchain, "run", run)
    with pytest.raises(UnavailableError, match="xcode-select --install"):
        toolchain.find_compiler()
    assert started == ["/usr/bin/xcode-select"]


@pytest.mark.device
def test_the_community_plugin_is_not_taken_for_apples(fixes_off, monkeypatch):
    import tensorflow  # noqa: F401

    assert library.apple_plugin() in environment.plugin_libraries()
    monkeypatch.setattr(environment, "COMMUNITY_PLUGINS", ("pytest",))  # One that is installed.
    with pytest.raises(UnavailableError, match="not Apple's"):
        library.apple_plugin()


@pytest.mark.slow
def test_the_host_library_builds_for_macos_and_a_misspelt_selector_would_show():
    pytest.importorskip("ziglang")
    from scripts import check_macos_build

    result = support.python(check_macos_build.__file__)
    if result.returncode == EXIT_NOTHING_CHECKED:
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stdout + result.stderr
    assert {"UTF8String", "setMathMode:", "dispatch_sync_f"} <= check_macos_build.host_names()
    assert check_macos_build.unknown_names(["commit", "setBuffer:atIndex"]) == ["setBuffer:atIndex"]
