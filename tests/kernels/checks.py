"""Checks of the kernels that hold on the simulator and on a Mac alike. They import TensorFlow."""

import math

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes.device_checks import tensor as on_cpu
from tfmetal_compat.graph import op_defs
from tfmetal_compat.native import library, sources

ALPHA = 0.3
# Bits after the point, the smallest normal exponent, the first that overflows, the limit in ULP.
FORMATS = {
    "float32": (23, -126, 128, 4),
    "float16": (10, -14, 16, 1),
    "bfloat16": (7, -126, 128, 1),
}
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 6, -6, 0.5, -0.5, 7, 50, -50, 120, -120]

EXACT = {
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "LeakyRelu": lambda x: np.where(x > 0, x, x * float(np.float32(ALPHA))),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Selu": lambda x: 1.0507009873554805 * np.where(x < 0, 1.6732632423543772 * np.expm1(x), x),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Erf": np.vectorize(math.erf),
}


def stock(op, *inputs):
    return op_defs.call(op, {"alpha": ALPHA} if op.startswith("LeakyRelu") else {}, *inputs)


def run(op, *inputs, **attrs):
    with tf.device("GPU:0"):
        return library.call(op, *inputs, alpha=ALPHA, **attrs).numpy().astype(np.float64)


def sample(dtype):
    """Every 16-bit value; for float32, random bit patterns and the range that networks use."""
    if dtype != "float32":
        return np.arange(1 << 16, dtype=np.uint16).view(tf.as_dtype(dtype).as_numpy_dtype)
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 1 << 32, 60_000, dtype=np.uint32).view(np.float32)
    usual = [EDGES, rng.normal(0, 2, 100_000), rng.uniform(-100, 100, 40_000)]
    return np.concatenate([patterns, np.concatenate(usual).astype(np.float32)])


def assert_accurate(dtype, activation=lambda op, x: run(op, tf.constant(x))):
    bits, lowest, overflow, limit = FORMATS[dtype]
    x, top = sample(dtype), 2.0**overflow
    for op in sources.activations():
        with np.errstate(all="ignore"):
            got, exact = activation(op, x), EXACT[op](x.astype(np.float64))
            np.testing.assert_array_equal(np.isnan(got), np.isnan(exact), op)
            np.testing.assert_array_equal(got[np.isinf(exact)], exact[np.isinf(exact)], op)
            got, exact = np.clip(got, -top, top), np.clip(exact, -top, top)
            ulp = np.abs(got - exact) / 2.0 ** (np.frexp(exact)[1] - 1 - bits)
            subnormal = (np.abs(exact) < 2.0**lowest) & (np.abs(got) <= 2.0**lowest)
            subnormal |= (np.abs(x.astype(np.float64)) < 2.0**-126) & (got == 0)  # Flushed inputs.
        assert np.nanmax(ulp[~subnormal]) <= limit, op


def assert_as_on_cpu(dtype):
    """Every op at zeros, infinities, NaN and the corners, and every gradient over its range."""
    tolerance = 4 * 2.0 ** -FORMATS[dtype][0]
    values = np.concatenate([EDGES, np.random.default_rng(1).normal(0, 2, 30)])
    pairs = [on_cpu(grid.ravel(), dtype) for grid in np.meshgrid(values, values)]
    for op in sources.activations() + sources.gradients():
        inputs = pairs if op in sources.gradients() else pairs[:1]
        with tf.device("CPU:0"), np.errstate(all="ignore"):
            # In float32, as the CPU's 16-bit kernels round and overflow after every step.
            wide = stock(op, *(on_cpu(tensor, "float32") for tensor in inputs))
            expected = on_cpu(wide, dtype).numpy().astype(np.float64)
        got = run(op, *inputs)
        if op == "SoftplusGrad":  # An infinite dy, times a slope that one of the two rounds to 0.
            got, expected = (
                v[np.isfinite(inputs[0].numpy().astype(float))] for v in (got, expected)
            )
        np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=op)


def assert_bias_changes_no_bit(dtype):
    rng = np.random.default_rng(2)
    for trial in range(40):
        op = sources.activations()[trial % len(sources.activations())]
        shape = rng.choice([1, 2, 3, 5, 8, 16, 19], rng.integers(2, 5))
        first = bool(rng.integers(2))
        x = on_cpu(rng.normal(0, 2, shape), dtype)
        bias = on_cpu(rng.normal(0, 2, shape[1 if first else -1]), dtype)
        with tf.device("CPU:0"):
            total = x + (tf.reshape(bias, [-1] + [1] * (len(shape) - 2)) if first else bias)
        fused = run(f"Bias{op}", x, bias, channels_first=first)
        np.testing.assert_array_equal(fused, run(op, total), f"{op} {shape} {first}")
