"""Turns the plugin's graph pass off for the functions that run from now on.

It edits each call's options, not TensorFlow's global ones, which other threads have copied and
which traced functions would carry into saved models.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from tensorflow.core.protobuf import config_pb2

is_off = False


def set_off(off: bool) -> None:
    global is_off
    is_off = off


def adjusted(attrs: Any) -> Any:
    """The attributes to execute with, as the flat tuple of names and values that they come in."""
    if not is_off or not attrs or "config_proto" not in attrs[::2]:
        return attrs
    index = 2 * attrs[::2].index("config_proto") + 1
    return (*attrs[:index], _without_passes(attrs[index] or b""), *attrs[index + 1 :])


def turn_off_in(config: Any) -> None:
    options = config.graph_options.rewrite_options
    # Without the plugin's pass, TensorFlow's own would wake up and take the device for CUDA.
    options.use_plugin_optimizers = options.remapping = options.layout_optimizer = options.OFF


@lru_cache(maxsize=16)
def _without_passes(serialized: bytes) -> bytes:
    config = config_pb2.ConfigProto.FromString(serialized)
    turn_off_in(config)
    return config.SerializeToString()
