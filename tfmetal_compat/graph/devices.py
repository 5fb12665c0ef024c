"""Which devices TensorFlow will use. Asking does not start its runtime."""

from __future__ import annotations

from functools import lru_cache

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

from tfmetal_compat.install import plugins

CPU, GPU = "/device:CPU:0", "/device:GPU:0"


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def pluggable() -> set[str]:
    """The devices of the plugins that TensorFlow has loaded, wherever it found them."""
    return {name.decode() for name in pywrap_tfe.TF_ListPluggablePhysicalDevices()}


def has_metal() -> bool:
    """Whether a PluggableDevice named METAL is visible."""
    names = pluggable()
    gpus = tf.config.get_visible_devices("GPU") if names else []
    return any(gpu.name in names and _is_metal(gpu) for gpu in gpus)


def _is_metal(gpu: tf.config.PhysicalDevice) -> bool:
    try:
        name = tf.config.experimental.get_device_details(gpu).get("device_name", "")
    except (tf.errors.OpError, RuntimeError):  # TensorFlow 2.22 knows none before the first op.
        name = ""
    if "metal" in name.lower() or name.startswith("Apple"):
        return True
    # The platform's name is out of Python's reach, and a plugin may call its hardware anything.
    return plugins.has_metal()


@lru_cache(maxsize=256)
def type_of(device: str) -> str | None:
    """ "CPU" or "GPU" from a device's name; None if it names no type."""
    return tf.DeviceSpec.from_string(device).device_type


@lru_cache(maxsize=256)
def merged(outer: str, inner: str) -> str:
    """The device that results from nesting two scopes."""
    spec = tf.DeviceSpec.from_string
    return spec(outer).make_merged_spec(spec(inner)).to_string()


def scope_is_cpu() -> bool:
    """Whether the caller is inside `with tf.device("CPU")`, eagerly or while tracing."""
    if tf.executing_eagerly():
        return type_of(context.context().device_name) == "CPU"
    scopes = tf.compat.v1.get_default_graph()._device_function_stack.peek_objs()
    kinds = (
        getattr(getattr(scope.function, "_spec", None), "device_type", None) for scope in scopes
    )
    return next(filter(None, kinds), None) == "CPU"
