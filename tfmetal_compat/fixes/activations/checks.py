"""The device test of our kernels, and of the plugin's kernels that could stay in use."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes.activations.rules import emit_fused, fusion_name
from tfmetal_compat.fixes.device_checks import Check, Timing, tensor
from tfmetal_compat.fixes.kernel_library import KERNELS, STOCK
from tfmetal_compat.graph import op_defs
from tfmetal_compat.graph.registry import has_kernel
from tfmetal_compat.lowering import cpu_ops
from tfmetal_compat.native import library, sources
from tfmetal_compat.runtime.rules import Attributes

_ALPHA = 0.3  # Not the default, so that losing it shows.
_COUNT = 70_007  # Many threadgroups, and a ragged tail.
_EDGES = (np.nan, np.inf, -np.inf, 0, -0.0, 6, -6, 1, -1, 45, -45, 100, -100, 1e-4, -1e-4)
# Each way in which a kernel finds its bias: the shape, and whether channels come first.
_LAYOUTS = (((301, 16), False), ((43, 5, 7), False), ((3, 5, 7, 19), True))
# The plugin may be as rough as a sound library is, and ours may not.
_OUR_SLACK, _PLUGINS_SLACK, _MAGNITUDE = 0.25, 8, 0.1
# An input's shape, a kernel's, and attributes.
_Sample = tuple[Sequence[int], Sequence[int], Attributes]
_PRODUCTS: tuple[_Sample, ...] = (((8, 12), (12, 16), {}), ((5, 3), (7, 3), {"transpose_b": True}))
_CONVOLUTIONS: tuple[_Sample, ...] = (
    ((1, 1, 1, 1), (1, 1, 1, 64), {}),
    ((1, 1, 50, 8), (1, 5, 8, 16), {}),
    ((8, 28, 28, 1), (3, 3, 1, 32), {"padding": "VALID"}),
    ((1, 112, 112, 3), (7, 7, 3, 32), {"strides": [1, 2, 2, 1]}),
    ((2, 7, 7, 256), (1, 1, 256, 512), {}),
    ((3, 17, 13, 5), (2, 4, 5, 7), {"strides": [1, 2, 1, 1], "padding": "VALID"}),
    ((2, 16, 16, 8), (3, 3, 8, 8), {"dilations": [1, 2, 2, 1]}),
    ((2, 9, 9, 8), (3, 3, 4, 6), {}),  # Two groups.
    (
        (2, 9, 9, 4),
        (3, 3, 4, 1),
        {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 0, 0, 1, 0, 0]},
    ),
)


def checks(built: Path | None) -> Iterator[Check | Timing]:
    yield from _plugins_fusions()
    if built is None:
        return
    library.use_build(built)
    for dtype in sources.DTYPES:
        yield from _our_kernels(dtype)
        for op in sources.plugins_own():
            if has_kernel(op, {"T": dtype}):
                inputs = _inputs(op, dtype)
                compute, exact = partial(_stock, op, *inputs), partial(_exact, op, inputs)
                yield Check(op, f"{op} ({dtype})", compute, exact, [op], _PLUGINS_SLACK, _MAGNITUDE)
    yield from _timings()


def _plugins_fusions() -> Iterator[Check]:
    for *shapes, attrs in _PRODUCTS:
        yield from _fused(("MatMul", "BiasAdd"), shapes, attrs)
    usual = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    for (*shapes, attrs), last in itertools.product(_CONVOLUTIONS, ([], ["Relu"], ["Relu6"])):
        yield from _fused(("Conv2D", "BiasAdd", *last), shapes, {**usual, **attrs})


def _fused(ops: tuple[str, ...], shapes: list[Sequence[int]], attrs: Attributes) -> Iterator[Check]:
    outputs = shapes[1][0 if attrs.get("transpose_b") else -1]
    # Small integers, so that sums are the same in any order.
    draw = partial(np.random.default_rng(0).integers, -2, 3)
    x, kernel, bias = (tensor(draw(shape), "float32") for shape in (*shapes, [outputs]))

    def expected() -> tf.Tensor:
        y = cpu_ops.run(ops[0], attrs, x, kernel) + bias
        return _stock(ops[2], y) if ops[2:] else y

    name, fused = fusion_name(*ops), f"_Fused{ops[0]}"
    if has_kernel(fused, {"T": tf.float32}):
        compute = tf.function(partial(emit_fused, ops, attrs), autograph=False)
        yield Check(name, name, lambda: compute(x, kernel, bias), expected, [fused], 4)


def _our_kernels(dtype: str) -> Iterator[Check]:
    cases: list[tuple[str, list[tf.Tensor], Attributes]] = [
        (op, _inputs(op, dtype), {}) for op in sources.activations() + sources.gradients()
    ]
    cases += [("Relu", [_values([count], dtype)], {}) for count in (0, 1, 9)]
    for op, (shape, first) in zip(sources.activations(), itertools.cycle(_LAYOUTS)):
        bias = _values([shape[1 if first else -1]], dtype, edges=())
        cases.append((f"Bias{op}", [_values(shape, dtype), bias], {"channels_first": first}))
    for op, inputs, attrs in cases:
        compute = partial(library.call, op, *inputs, alpha=_ALPHA, **attrs)
        exact, ours = partial(_exact, op, inputs, **attrs), [sources.OP_PREFIX + op]
        yield Check(KERNELS, f"{op} ({dtype})", compute, exact, ours, _OUR_SLACK, _MAGNITUDE)


def _timings() -> Iterator[Timing]:
    x, bias = _values([1024, 1024], "float32", ()), _values([1024], "float32", ())
    layers = {
        KERNELS: lambda y: library.call("BiasRelu", y, bias),
        STOCK: lambda y: tf.nn.relu(tf.nn.bias_add(y, bias)),
    }
    for name, layer in layers.items():

        def network(y: tf.Tensor, layer: Callable[[tf.Tensor], tf.Tensor] = layer) -> tf.Tensor:
            for _ in range(4):
                y = layer(y @ y * 1e-3)
            return tf.reduce_sum(y)

        yield Timing(name, partial(tf.function(network, autograph=False), x))


def _stock(op: str, *inputs: tf.Tensor) -> tf.Tensor:
    return op_defs.call(op, {"alpha": _ALPHA} if op.startswith("LeakyRelu") else {}, *inputs)


def _inputs(op: str, dtype: str) -> list[tf.Tensor]:
    # TensorFlow's releases disagree on SeluGrad at NaN.
    x = _values([_COUNT], dtype, _EDGES[1:] if op == "SeluGrad" else _EDGES)
    if op not in sources.gradients():
        return [x]
    dy = tensor(np.cos(np.arange(_COUNT)), dtype)
    takes_output_first = op_defs.parameters(op)[0] == "y"
    return [tensor(np.tanh(x.numpy().astype(float)), dtype), dy] if takes_output_first else [dy, x]


def _values(shape: Sequence[int], dtype: str, edges: tuple[float, ...] = _EDGES) -> tf.Tensor:
    count = int(np.prod(shape))
    values = np.concatenate([edges, np.random.default_rng(0).normal(0, 3, count)])
    return tensor(values[:count].reshape(shape), dtype)


def _exact(op: str, inputs: list[tf.Tensor], channels_first: bool = False) -> np.ndarray:
    if op.startswith("Bias"):
        x, bias = (each.numpy() for each in inputs)
        bias = bias.reshape([-1] + [1] * (x.ndim - 2)) if channels_first else bias
        with np.errstate(invalid="ignore"):
            op, inputs = op.removeprefix("Bias"), [x + bias]
    wide, narrow = (
        _stock(op, *(tensor(each, dtype) for each in inputs)).numpy()
        for dtype in ("float64", "float32")
    )
    return np.where(np.isnan(wide), narrow, wide)  # TensorFlow 2.22's float64 erf(inf) is NaN.
