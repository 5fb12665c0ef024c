"""TensorFlow's kernel registry."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels


def has_kernel(op: str, attrs: Mapping[str, object], device_type: str = "GPU") -> bool:
    """Whether a kernel takes these dtypes, given by attribute. One not given matches any.

    Example: `has_kernel("Relu", {"T": tf.float16})`.
    """
    return any(
        all(_allows(types, attrs[name]) for name, types in constraints.items() if name in attrs)
        for constraints in _constraints(op, device_type)
    )


def _allows(types: frozenset[int], value: Any) -> bool:
    values = value if isinstance(value, (list, tuple)) else [value]
    return all(tf.as_dtype(item).as_datatype_enum in types for item in values)


@cache
def _constraints(op: str, device_type: str) -> list[dict[str, frozenset[int]]]:
    return [
        {
            constraint.name: frozenset(constraint.allowed_values.list.type)
            for constraint in kernel.constraint
            if constraint.allowed_values.list.type
        }
        for kernel in kernels.get_registered_kernels_for_op(op).kernel
        if kernel.device_type in (device_type, "DEFAULT") and not kernel.label
    ]
