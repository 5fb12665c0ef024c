"""Makers of input arrays. Reproductions quote their source, so each stands alone on NumPy."""

# mypy: allow-untyped-defs

import numpy as np


def normal(rng, shape, mean=0.0, scale=1.0):
    return rng.normal(mean, scale, shape)


def uniform(rng, shape, low, high):
    return rng.uniform(low, high, shape)


def nonzero(rng, shape):
    return rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)


def integers(rng, shape, low, high):
    return rng.integers(low, high, shape)


def unique(rng, shape, limit):
    return rng.permutation(limit)[: int(np.prod(shape))].reshape(shape)


def untied(rng, shape):
    # 251 values that every dtype holds exactly, so that neighbours never tie.
    return np.resize(rng.permutation(251) - 125, shape) / 16


def probabilities(rng, shape):
    weights = rng.uniform(0.1, 1, shape)
    return weights / weights.sum(-1, keepdims=True)


def wide(rng, shape):
    # Half from 1e-30 to 1e30, half from 0.001 to 1000, where most functions change their method.
    exponents = rng.uniform(-1, 1, shape) * rng.choice([3, 30], shape)
    return rng.choice([-1, 1], shape) * 10.0**exponents


def special(rng, shape, stride=1):
    values = [0.0, -0.0, 1, -1, 0.5, -2.5, 6, 50, -50, 1e30, -1e30, 1e-30, np.inf, -np.inf, np.nan]
    return np.resize(np.repeat(values, stride), shape)


def spiked(rng, shape, spikes=("nan", "inf", "-inf")):
    values = rng.normal(size=shape)
    places = np.linspace(0, values.size - 1, len(spikes) + 2).astype(int)[1:-1]
    values.flat[places] = [float(spike) for spike in spikes]
    return values


def given(rng, shape, values):
    return np.array(values).reshape(shape)


def packed(rng, shape, text):
    import base64
    import io

    return np.load(io.BytesIO(base64.b64decode(text)))["arr_0"]


def max_pooled(x, shape, ksize, strides):
    pads = [
        max((out - 1) * stride + window - size, 0)
        for size, out, window, stride in zip(x.shape, shape, ksize, strides)
    ]
    x = np.pad(x.astype(float), [(p // 2, p - p // 2) for p in pads], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(x, ksize)
    windows = windows[tuple(slice(None, None, stride) for stride in strides)]
    return windows.max(axis=tuple(range(x.ndim, 2 * x.ndim)))
