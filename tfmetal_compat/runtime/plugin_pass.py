"""Turns the plugin's graph pass off, in two ways.

Apple's own variable reaches whatever Grappler optimizes: sessions, datasets, frozen graphs. Each
call's options also reach a function that was optimized earlier, and any other plugin.
TensorFlow's global options stay, since traced functions would carry them into saved models.
"""

from __future__ import annotations

import os
from functools import lru_cache
from typing import TYPE_CHECKING

from tensorflow.core.protobuf.config_pb2 import ConfigProto

from tfmetal_compat._core import settings
from tfmetal_compat._core.patches import Patches

if TYPE_CHECKING:
    from tfmetal_compat.graph.functions import NodeDef
    from tfmetal_compat.runtime.engine import Attrs

_we_turned_it_off = False


def is_off() -> bool:
    return _we_turned_it_off or settings.TURN_OFF_PASS in os.environ


def turn_off(patches: Patches) -> None:
    """Sets the variable behind `os.environ`'s back, so that copies of that do not hold it."""
    if not is_off():
        _set_variables(True)
        patches.on_undo(lambda: _set_variables(False))


def _set_variables(off: bool) -> None:
    global _we_turned_it_off
    _we_turned_it_off = off
    for name in (settings.TURN_OFF_PASS, settings.WE_TURNED_OFF_PASS):
        if off:
            os.putenv(name, "1")
        elif name not in os.environ:  # Else the user has set it since.
            os.unsetenv(name)


def without_pass(attrs: Attrs) -> Attrs:
    """The attributes of a call, with the pass turned off in its options."""
    if not attrs:
        return attrs
    if attrs[-2] == "config_proto":  # As for every tf.function.
        return (*attrs[:-1], _without_pass(attrs[-1]))
    if "config_proto" not in attrs[::2]:
        return attrs
    index = 2 * attrs[::2].index("config_proto") + 1
    return (*attrs[:index], _without_pass(attrs[index]), *attrs[index + 1 :])


def turn_off_for_call(node: NodeDef) -> bool:
    """A call that is not inlined has options of its own. Says whether they changed."""
    if "config_proto" not in node.attr:
        return False
    before = node.attr["config_proto"].s
    node.attr["config_proto"].s = _without_pass(before)
    return node.attr["config_proto"].s != before


def turn_off_in(config: ConfigProto) -> None:
    options = config.graph_options.rewrite_options
    # Without the plugin's pass, TensorFlow's own would wake up and take the device for CUDA.
    options.use_plugin_optimizers = options.remapping = options.layout_optimizer = options.OFF


@lru_cache(maxsize=16)
def _without_pass(serialized: bytes | None) -> bytes:
    config = ConfigProto.FromString(serialized or b"")
    turn_off_in(config)
    return config.SerializeToString()
