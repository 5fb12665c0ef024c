"""Loops and conditionals on TensorFlow 2.17, which fail with "stream cannot wait for itself"."""

from __future__ import annotations

from tfmetal_compat._core import notices
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes.base import Details, Hooks
from tfmetal_compat.graph import devices
from tfmetal_compat.runtime import streams


def patch_tensorflow(patches: Patches) -> None:
    streams.separate(patches)
    if streams.are_shared() and devices.has_metal():
        notices.warn(
            "the fix control-flow is off, so loops and recurrent layers may fail on TensorFlow "
            "2.17. Put `import tfmetal_compat` before the first tensor is made."
        )


def details() -> Details:
    if streams.are_shared():
        return {"active": False, "state": "off: TensorFlow's runtime started before the import"}
    return {"active": streams.IS_AFFECTED}


HOOKS = Hooks(patch_tensorflow=patch_tensorflow, details=details)
