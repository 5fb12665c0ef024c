"""The device test of the plugin's own ops, where a fix would use them or work around them."""

from __future__ import annotations

from tfmetal_compat.fixes.device_tests import DeviceTest

TEST = DeviceTest("plugin-ops", f"{__name__}.checks:checks", (), "testing the plugin's ops, once.")


def is_right(op: str) -> bool:
    """Whether the op, or what stands in for it, is right here. The first call may run the test."""
    return TEST.verdict().passed(op)
