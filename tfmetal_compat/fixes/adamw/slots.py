"""The variables that an optimizer keeps for one weight, as a fused update op takes them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import tensorflow as tf

if TYPE_CHECKING:
    from keras.optimizers import Optimizer

# Keras 3's subclasses can change the arithmetic through these.
_ASSIGN_METHODS = ("assign", "assign_add", "assign_sub")


def of(
    stock: type,
    optimizer: Optimizer,
    gradient: tf.Tensor,
    variable: tf.Variable,
    lists: Mapping[str, str],
) -> dict[str, tf.Variable] | None:
    """By the op's argument, with the weight as "var". None where Keras's own update must serve."""
    # Keras 3 treats a sparse gradient's repeated indices in a way of its own.
    if not tf.is_tensor(gradient) or isinstance(gradient, tf.IndexedSlices):
        return None
    own = type(optimizer)
    is_changed = any(getattr(own, m, None) is not getattr(stock, m, None) for m in _ASSIGN_METHODS)
    if is_changed or uses_dtensor(optimizer):
        return None
    if hasattr(optimizer, "_get_variable_index"):
        index = optimizer._get_variable_index(variable)
    else:
        index = optimizer._index_dict[optimizer._var_key(variable)]
    state = {name: plain(getattr(optimizer, listed)[index]) for name, listed in lists.items()}
    state["var"] = plain(variable)
    fits = all(
        slot.dtype == tf.float32 and slot.shape.is_compatible_with(gradient.shape)
        for slot in state.values()
    )
    # One op cannot reach a weight on the CPU and its slots on the GPU.
    return state if fits and len({slot.device for slot in state.values()}) == 1 else None


def dense(gradient: tf.Tensor, variable: tf.Variable) -> tf.Tensor:
    """Keras's arithmetic broadcasts a gradient, and the ops do not."""
    gradient = tf.cast(gradient, tf.float32)
    is_whole = gradient.shape.is_fully_defined()
    return gradient if is_whole else tf.broadcast_to(gradient, tf.shape(variable))


def plain(variable: tf.Variable) -> tf.Variable:
    """The tf.Variable inside a variable of Keras 3."""
    return variable if isinstance(variable, tf.Variable) else variable.value


def uses_dtensor(optimizer: Optimizer) -> bool:
    return bool(getattr(optimizer, "_mesh", None) or getattr(optimizer, "_run_with_dtensor", None))
