"""The verdict on a random op.

Each check takes `calls`, the draws of each call, and returns what is wrong, or None. Chance alone
fails one less than once in a hundred million. Reproductions quote a check's source.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tfmetal_compat._core.comparison import FORMATS
from tfmetal_compat.parity.jobs import Job

_TRUNCATED_MASS = math.erf(math.sqrt(2))
_TRUNCATED_EDGE = math.exp(-2) / math.sqrt(2 * math.pi) / _TRUNCATED_MASS
_TRUNCATED_VARIANCE = 1 - 4 * _TRUNCATED_EDGE
_TRUNCATED_KURTOSIS = (3 - 28 * _TRUNCATED_EDGE) / _TRUNCATED_VARIANCE**2


def law_of(job: Job) -> dict[str, float]:
    """What the checks must know. `edge` is the density at both ends of the range."""
    (name, *bounds), dtype = job.case.distribution or ("",), job.dtype
    if name == "normal":
        law = _law(-9, 9, 1, 3, edge=0)
    elif name == "truncated normal":
        law = _law(-2, 2, _TRUNCATED_VARIANCE, _TRUNCATED_KURTOSIS, _TRUNCATED_EDGE)
    elif name == "uniform":
        law = _law(0, 1, 1 / 12, 1.8, edge=1)
    else:
        low, end = bounds or (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
        n = float(end - low)
        law = _law(low, end - 1, (n * n - 1) / 12, 1.8 - 2.4 / (n * n - 1), edge=1 / n)
    epsilon = FORMATS[dtype].epsilon if dtype in FORMATS else 0.0
    return {**law, "epsilon": epsilon, "stateless": job.case.ops[0].startswith("Stateless")}


def _law(
    low: float, high: float, variance: float, kurtosis: float, edge: float
) -> dict[str, float]:
    return {"low": low, "high": high, "spread": variance**0.5, "kurtosis": kurtosis, "edge": edge}


def changes_when_it_should(calls, law):
    first, other_seed = calls[0][0], calls[0][2]
    if np.mean(first[: other_seed.size] == other_seed) > 0.5:
        return "two separate draws give the same numbers"
    for number, (before, after) in enumerate(zip(calls, calls[1:]), start=2):
        same = np.mean(before[0] == after[0])
        if law["stateless"] and same < 1:
            return f"call {number} gives other numbers from the same seed"
        if not law["stateless"] and same > 0.5:
            return f"call {number} repeats the numbers of the call before"
    return None


def fills_its_range(calls, law):
    low, high = law["low"], law["high"]
    rounding = 8 * law["epsilon"] * high
    for values in (draw for draws in calls for draw in draws):
        least, most = values.min(), values.max()
        gap = 25 / (values.size * law["edge"]) if law["edge"] else np.inf
        if not all(-rounding <= short <= gap + rounding for short in (least - low, high - most)):
            return f"{values.size:,} values span {least:.7g} to {most:.7g}, not {low} to {high}"
    return None


def has_its_moments(calls, law):
    # The second draw may share the first one's seed.
    sums, size, kurtosis = np.zeros(4), 0, law["kurtosis"]
    for draw in [calls[-1][0], *calls[-1][2:]]:
        x = (draw.astype("float64") - (law["low"] + law["high"]) / 2) / law["spread"]
        squares = x * x
        sums += [x.sum(), squares.sum(), squares @ squares, x[1:] @ x[:-1]]
        size += x.size
    names = ("mean", "variance", "fourth moment", "correlation of neighbours")
    for name, found, expected, variance in zip(
        names, sums / size, (0, 1, kurtosis, 0), (1, kurtosis - 1, 200, 1)
    ):
        allowed = 6 * (variance / size) ** 0.5 + 8 * law["epsilon"] * max(expected, 1)
        if not abs(found - expected) <= allowed:
            return f"the standardized {name} of {size:,} values is {found:.5g}, not {expected:.5g}"
    return None


def keeps_its_stream(calls, law):
    # Where a short draw is plainly the start of a long one from its seed, all of it must be.
    long, short = (draw.astype("float64") for draw in calls[0][:2])
    start = long[: short.size]
    if np.isclose(short, start, rtol=0.01, atol=0).mean() > 0.99:
        differing = np.flatnonzero(~np.isclose(short, start, rtol=16 * law["epsilon"], atol=0))
        if differing.size:
            at = differing[0]
            return f"value {at} of one stream is {short[at]:.7g} or {start[at]:.7g}, by its length"
    return None


CHECKS: tuple[Callable[..., object], ...] = (
    changes_when_it_should,
    fills_its_range,
    has_its_moments,
    keeps_its_stream,
)
