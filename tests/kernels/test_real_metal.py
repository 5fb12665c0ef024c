"""What only a Mac can show. With Apple's plugin installed: pytest -m real_metal"""

import subprocess
import sys

import pytest

from tests import support
from tfmetal_compat.install import environment
from tfmetal_compat.native import sources, toolchain

pytestmark = [
    pytest.mark.real_metal,
    pytest.mark.skipif(sys.platform != "darwin", reason="It needs a Mac."),
]
with_plugin = pytest.mark.skipif(
    environment.installed_version(environment.APPLE_PLUGIN) is None,
    reason="It needs tensorflow-metal.",
)


def test_apples_compiler_takes_the_shaders(tmp_path):
    if not toolchain.has_compiler() or subprocess.run(["xcrun", "metal", "--version"]).returncode:
        pytest.skip("It needs Xcode's Metal toolchain.")
    source = tmp_path / "kernels.metal"
    source.write_text(sources.shader_text())
    options = ["-std=macos-metal2.4", "-fno-fast-math", "-o", tmp_path / "kernels.metallib"]
    toolchain.run(["xcrun", "-sdk", "macosx", "metal"], source, *options)
    compiled = (tmp_path / "kernels.metallib").read_bytes()
    assert all(f"{op}_bfloat16".encode() in compiled for op in sources.kernel_ops())


@with_plugin
@pytest.mark.parametrize("dtype", sources.DTYPES)
def test_the_kernels_are_accurate_on_the_gpu(dtype):
    support.script(f"""
        from tests.kernels import checks
        checks.assert_accurate({dtype!r})
        checks.assert_as_on_cpu({dtype!r})
        checks.assert_bias_changes_no_bit({dtype!r})
    """)


@with_plugin
def test_the_device_test_proves_the_kernels_and_the_sine_fit_bends():
    support.script(f"""
        import runpy, tfmetal_compat
        from tfmetal_compat.fixes.activations import route
        runpy.run_path({str(support.ROOT / "tests/cases/reported/sine_fit.py")!r})
        assert route.verdict().passed("kernels"), route.verdict()
    """)
