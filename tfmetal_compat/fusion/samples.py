"""Small functions that make the compiler print every kind of kernel, with inputs for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfmetal_compat.fusion import operations
from tfmetal_compat.graph import devices, functions, op_defs
from tfmetal_compat.graph.site import Site
from tfmetal_compat.runtime.function_view import FunctionView

_EDGES = [np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, -2, 6, 50, -50, 1e-4, -1e-4]
# How many of those an op is spared, since TensorFlow's own kernels disagree on them.
_SPARED = dict.fromkeys(["SeluGrad", "SoftplusGrad", "Erf", "Erfc", "Sign", "DivNoNan"], 3)
_SPARED |= dict.fromkeys(["SqrtGrad", "RsqrtGrad", "ReciprocalGrad"], 4)
_NOT_ON_FLOATS = ("Cast", "LogicalAnd", "LogicalOr", "LogicalNot", "SelectV2")


class Sample(NamedTuple):
    name: str
    function: Callable[..., Sequence[tf.Tensor]]
    inputs: list[np.ndarray]

    def tensors(self) -> list[tf.Tensor]:
        with tf.device(devices.CPU):
            return [tf.constant(array) for array in self.inputs]

    def view(self) -> FunctionView:
        """The function, with an unknown first size wherever it is the first input's."""
        specs = [tf.TensorSpec.from_tensor(tensor) for tensor in self.tensors()]
        specs[0] = tf.TensorSpec([None, *specs[0].shape[1:]], specs[0].dtype)
        with tf.device(None):
            concrete = tf.function(self.function, autograph=False).get_concrete_function(*specs)
        definition = functions.fetch(tf.compat.as_str(concrete.name))
        return FunctionView(definition, Site(has_gpu=True, on_cpu=False), ())


def all_samples() -> Iterator[Sample]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.normal(size=shape).astype("float32")

    ops = [op for op in operations.EXPRESSIONS if op not in _NOT_ON_FLOATS]
    for spared in (0, 3, 4):
        values = np.concatenate([_EDGES[spared:], normal(40) * 3]).astype("float32")
        grid = np.stack(np.meshgrid(values, values), -1).reshape(-1, 2)
        chosen = [op for op in ops if _SPARED.get(op, 0) == spared]
        yield Sample("the ops", partial(_each_op, chosen), [grid])
    flags, counts = rng.random((5, 1, 7)) < 0.5, rng.integers(-9, 9, 7)
    yield Sample("broadcasts", _broadcasts, [normal(3, 5, 4, 7), normal(4, 1), flags, counts])
    for dtype in ("float16", "bfloat16"):
        yield Sample(dtype, partial(_short, dtype), [normal(70_007) * 200])
    for rows, columns in (1031, 77), (2, 4096), (3, 5):
        yield Sample("row sums", layer_norm, [normal(rows, columns), normal(columns)])
    yield Sample("a shared launch", _clipped, [normal(9), normal(64, 33), normal(5), normal(2, 3)])


def layer_norm(x: tf.Tensor, scale: tf.Tensor) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(x)
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        y = tf.tanh((x - mean) * tf.math.rsqrt(variance + 1e-3) * scale)
    return [y, variance, tape.gradient(y, x)]


def _each_op(ops: list[str], pairs: tf.Tensor) -> list[tf.Tensor]:
    x, y = pairs[:, 0], pairs[:, 1]
    found = [op_defs.call(op, {}, *[x, y][: op_defs.input_count(op)]) for op in ops]
    return [tf.cast(result, x.dtype) if result.dtype == tf.bool else -result for result in found]


def _broadcasts(
    x: tf.Tensor, column: tf.Tensor, flags: tf.Tensor, counts: tf.Tensor
) -> list[tf.Tensor]:
    picked = tf.where(~flags | (x > 0) & (x < 1), x * column, tf.cast(counts + 2**40, x.dtype))
    return [picked, picked > column]


def _short(dtype: str, x: tf.Tensor) -> list[tf.Tensor]:
    short = tf.cast(x, dtype)
    return [short * short, short + short]


def _clipped(*gradients: tf.Tensor) -> list[tf.Tensor]:
    return [tf.clip_by_norm(gradient, 2.0) for gradient in gradients]
