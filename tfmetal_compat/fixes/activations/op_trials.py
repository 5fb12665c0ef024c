"""Single ops on the device against float64 on the CPU. This runs in the ladder's child."""

from __future__ import annotations

import inspect
import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes.activations.choice import PLUGINS_OWN
from tfmetal_compat.graph.registry import has_kernel
from tfmetal_compat.native import library, sources

ALPHA = 0.3  # Not the default, so that losing it shows.
_COUNT = 70_007  # Many threadgroups, and a ragged tail.
_EDGES = (np.nan, np.inf, -np.inf, 0, -0.0, 6, -6, 1, -1, 45, -45, 100, -100, 1e-4, -1e-4)
# Each way in which a kernel finds its bias: the shape, and whether channels come first.
_LAYOUTS = (((301, 16), False), ((43, 5, 7), False), ((3, 5, 7, 19), True))
# Relative and absolute. The plugin may be as rough as a sound library is.
_OURS = {"float32": (1e-6, 2e-7), "float16": (1e-3, 1e-7), "bfloat16": (8e-3, 1e-7)}
_PLUGINS = {"float32": (1e-4, 1e-5), "float16": (1e-2, 1e-2), "bfloat16": (6e-2, 6e-2)}


def wrong_kernels() -> list[str]:
    wrong = []
    for dtype in sources.DTYPES:
        cases: list[tuple[str, list[Any], dict[str, Any]]] = [
            (op, _inputs(op, dtype), {}) for op in sources.activations() + sources.gradients()
        ]
        cases += [("Relu", [_values([count], dtype)], {}) for count in (0, 1, 9)]
        for op, (shape, first) in zip(sources.activations(), itertools.cycle(_LAYOUTS)):
            bias = _values([shape[1 if first else -1]], dtype, edges=())
            cases.append((f"Bias{op}", [_values(shape, dtype), bias], {"channels_first": first}))
        for op, inputs, attrs in cases:
            with tf.device("GPU:0"):  # These ops have no kernel anywhere else.
                got = library.call(op, *inputs, alpha=ALPHA, **attrs)
            if not agrees(got, _exact(op, inputs, **attrs), *_OURS[dtype]):
                wrong.append(f"{op} ({dtype})")
    return wrong


def wrong_plugin_ops() -> list[str]:
    def is_wrong(op: str, dtype: str) -> bool:
        inputs = _inputs(op, dtype)
        with tf.device("GPU:0"):
            return not agrees(stock(op, *inputs), _exact(op, inputs), *_PLUGINS[dtype])

    return [
        op
        for op in PLUGINS_OWN
        if any(has_kernel(op, {"T": dtype}) and is_wrong(op, dtype) for dtype in sources.DTYPES)
    ]


def stock(op: str, *inputs: Any) -> Any:
    function = getattr(tf.raw_ops, op)
    arguments = dict(zip(inspect.signature(function).parameters, inputs))
    return function(**arguments, **({"alpha": ALPHA} if op.startswith("LeakyRelu") else {}))


def agrees(got: Any, expected: Any, relative: float, absolute: float) -> bool:
    got, expected = (np.asarray(value).astype(np.float64) for value in (got, expected))
    same_shape = got.shape == expected.shape
    return same_shape and np.allclose(got, expected, relative, absolute, equal_nan=True)


def on_cpu(values: Any, dtype: str) -> Any:
    with tf.device("CPU:0"):
        return tf.constant(np.asarray(values).astype(tf.as_dtype(dtype).as_numpy_dtype))


def _inputs(op: str, dtype: str) -> list[Any]:
    # TensorFlow's releases disagree on SeluGrad at NaN.
    x = _values([_COUNT], dtype, _EDGES[1:] if op == "SeluGrad" else _EDGES)
    if op not in sources.gradients():
        return [x]
    dy = on_cpu(np.cos(np.arange(_COUNT)), dtype)
    takes_output_first = next(iter(inspect.signature(getattr(tf.raw_ops, op)).parameters)) == "y"
    return [on_cpu(np.tanh(x.numpy().astype(float)), dtype), dy] if takes_output_first else [dy, x]


def _values(shape: Any, dtype: str, edges: tuple[float, ...] = _EDGES) -> Any:
    count = int(np.prod(shape))
    values = np.concatenate([edges, np.random.default_rng(0).normal(0, 3, count)])
    return on_cpu(values[:count].reshape(shape), dtype)


def _exact(op: str, inputs: list[Any], channels_first: bool = False) -> Any:
    if op.startswith("Bias"):
        x, bias = (tensor.numpy() for tensor in inputs)
        bias = bias.reshape([-1] + [1] * (x.ndim - 2)) if channels_first else bias
        with np.errstate(invalid="ignore"):
            op, inputs = op.removeprefix("Bias"), [x + bias]
    with tf.device("CPU:0"):
        wide, narrow = (
            stock(op, *(on_cpu(tensor, dtype) for tensor in inputs)).numpy()
            for dtype in ("float64", "float32")
        )
    return np.where(np.isnan(wide), narrow, wide)  # TensorFlow 2.22's float64 erf(inf) is NaN.
