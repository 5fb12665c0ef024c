"""The on-device test of the GPU route. It runs in a child process, with the fixes off."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes.conv3d import blocks, cpu_route, gpu_route
from tfmetal_compat.lowering import layouts
from tfmetal_compat.runtime import streams

# Of the largest value. A device that is off by 0.2% fails in float32.
_TOLERANCES = {"float32": 5e-5, "float16": 6e-3, "bfloat16": 4e-2}


class _Case(NamedTuple):
    image: tuple[int, ...]
    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: str
    traced: bool  # As a function with an unknown batch size, cut into the smallest blocks.


_CASES = (
    _Case((3, 5, 6, 4, 3), (3, 2, 2), (2, 2, 2), (1, 1, 1), "SAME", traced=True),
    _Case((2, 7, 6, 9, 2), (2, 2, 3), (1, 1, 2), (2, 3, 2), "VALID", traced=False),
    # Some faults show only beyond 65,536 elements.
    _Case((2, 4, 48, 48, 4), (3, 3, 3), (1, 1, 1), (1, 1, 1), "SAME", traced=False),
)


def wrong_ops(dtype: str) -> dict[str, str]:
    """Each 3-D op that the GPU route gets wrong in this dtype, and how."""
    streams.separate()  # As in every process that takes the route.
    wrong: dict[str, str] = {}
    for case in _CASES:
        blocks.SMALL_BYTES = 0 if case.traced else 2**30
        with tf.device("/CPU:0"):
            calls = list(_calls(case, dtype))
        for op_type, attrs, inputs, expected in calls:
            try:
                with tf.device("/GPU:0"):
                    found = _on_gpu(op_type, attrs, inputs, expected.shape, dtype, case.traced)
            except tf.errors.OpError as error:
                wrong.setdefault(op_type, f"raises {type(error).__name__}")
                continue
            limit = _TOLERANCES[dtype] * np.abs(expected).max()
            if found.shape != expected.shape or not np.all(np.abs(found - expected) <= limit):
                wrong.setdefault(op_type, "differs from the CPU")
    return wrong


def _calls(case: _Case, dtype: str) -> Iterator[tuple[str, dict[str, Any], list[Any], Any]]:
    """Each op with its attributes, its float32 inputs and the CPU's result."""
    generator = np.random.default_rng(0)

    def values(shape: Any) -> Any:
        drawn = tf.constant(generator.normal(size=shape), tf.float32)
        return tf.cast(tf.cast(drawn, dtype), tf.float32)

    def call(op_type: str, attrs: dict[str, Any], *inputs: Any) -> Any:
        return op_type, attrs, list(inputs), cpu_route.run(op_type, attrs, *inputs).numpy()

    shared = {"strides": [1, *case.strides, 1], "padding": case.padding}
    conv = {**shared, "dilations": [1, *case.dilations, 1]}
    pool = {**shared, "ksize": [1, *case.window, 1]}
    image, kernel = values(case.image), values([*case.window, case.image[4], 5])

    yield (convolved := call("Conv3D", conv, image, kernel))
    grad = values(convolved[3].shape)
    yield call("Conv3DBackpropInputV2", conv, tf.shape(image), kernel, grad)
    yield call("Conv3DBackpropFilterV2", conv, image, tf.shape(kernel), grad)
    yield (pooled := call("MaxPool3D", pool, image))
    grad = values(pooled[3].shape)
    yield call("MaxPool3DGrad", pool, image, tf.constant(pooled[3]), grad)
    yield call("AvgPool3D", pool, image)
    yield call("AvgPool3DGrad", pool, tf.shape(image), grad)


def _on_gpu(
    op_type: str, attrs: dict[str, Any], inputs: list[Any], shape: Any, dtype: str, traced: bool
) -> Any:
    result = list(shape) if op_type == "Conv3DBackpropFilterV2" else [None, *shape[1:]]
    inputs = [tf.cast(each, dtype) if each.dtype.is_floating else each for each in inputs]

    def run(*tensors: Any) -> Any:
        return tf.cast(gpu_route.run(op_type, attrs, *tensors, result=result), tf.float32)

    if not traced:
        return run(*inputs).numpy()
    roles = layouts.ROLES[op_type][0]
    signature = [
        tf.TensorSpec([None, *each.shape[1:]] if role == "i" else each.shape, each.dtype)
        for role, each in zip(roles, inputs)
    ]
    return tf.function(run, autograph=False).get_concrete_function(*signature)(*inputs).numpy()
