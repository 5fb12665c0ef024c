"""The device test of the GPU route."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes.conv3d import blocks, cpu_route, gpu_route
from tfmetal_compat.fixes.device_checks import Check, tensor
from tfmetal_compat.graph import devices, registry
from tfmetal_compat.lowering import layouts
from tfmetal_compat.runtime.rules import Attributes

_SLACK = 4  # Each result is a sum over several 2-D ops, each of which rounds.


class _Call(NamedTuple):
    op_type: str
    attrs: Attributes
    inputs: Sequence[tf.Tensor]  # In float32.
    expected: tf.Tensor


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


def checks(dtype: str) -> Iterator[Check]:
    for case in _CASES:
        blocks.SMALL_BYTES = 0 if case.traced else 2**30
        with tf.device(devices.CPU):
            calls = list(_calls(case, dtype))
        for call in calls:
            name, engine = call.op_type, gpu_route.ENGINES[call.op_type]
            if registry.has_kernel(engine, {"T": dtype, "Tparams": dtype}):
                compute = partial(_on_gpu, call, dtype, case.traced)
                yield Check(name, name, compute, call.expected.numpy, [engine], _SLACK)


def _calls(case: _Case, dtype: str) -> Iterator[_Call]:
    generator = np.random.default_rng(0)

    def values(shape: Sequence[int]) -> tf.Tensor:
        return tf.cast(tensor(generator.normal(size=shape), dtype), tf.float32)

    def call(op_type: str, attrs: Attributes, *inputs: tf.Tensor) -> _Call:
        return _Call(op_type, attrs, inputs, cpu_route.run(op_type, attrs, *inputs))

    shared = {"strides": [1, *case.strides, 1], "padding": case.padding}
    conv = {**shared, "dilations": [1, *case.dilations, 1]}
    pool = {**shared, "ksize": [1, *case.window, 1]}
    image, kernel = values(case.image), values([*case.window, case.image[4], 5])

    yield (convolved := call("Conv3D", conv, image, kernel))
    grad = values(convolved.expected.shape)
    yield call("Conv3DBackpropInputV2", conv, tf.shape(image), kernel, grad)
    yield call("Conv3DBackpropFilterV2", conv, image, tf.shape(kernel), grad)
    yield (pooled := call("MaxPool3D", pool, image))
    grad = values(pooled.expected.shape)
    yield call("MaxPool3DGrad", pool, image, pooled.expected, grad)
    yield call("AvgPool3D", pool, image)
    yield call("AvgPool3DGrad", pool, tf.shape(image), grad)


def _on_gpu(call: _Call, dtype: str, traced: bool) -> tf.Tensor:
    op_type, shape = call.op_type, call.expected.shape
    result = list(shape) if op_type == "Conv3DBackpropFilterV2" else [None, *shape[1:]]
    inputs = [tensor(each, dtype) if each.dtype.is_floating else each for each in call.inputs]

    def run(*tensors: tf.Tensor) -> tf.Tensor:
        return gpu_route.run(op_type, call.attrs, *tensors, result=result)

    if not traced:
        return run(*inputs)
    roles = layouts.ROLES[op_type][0]
    signature = [
        tf.TensorSpec([None, *each.shape[1:]] if role == "i" else each.shape, each.dtype)
        for role, each in zip(roles, inputs)
    ]
    return tf.function(run, autograph=False).get_concrete_function(*signature)(*inputs)
