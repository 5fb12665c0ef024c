"""Compares one tensor with a reference. It needs NumPy alone.

An element is wrong when its distance from a float64 reference exceeds the sum of

    rounding    a number of units in the last place of the element itself, and of `magnitude`,
                the size of the terms that may have cancelled in it
    the CPU's   a multiple of the CPU's own error there, or of its usual error in this tensor
    underflow   the smallest normal number, since a GPU may flush what lies below
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfmetal_compat._core.element import Element, Scalar


class Format(NamedTuple):
    epsilon: float
    smallest: float
    largest: float
    own_ulps: float
    term_ulps: float


# float32 gets 64 ULP, or 0.0008%: far above any order of summation and far below TF32's 0.05%.
FORMATS = {
    "float64": Format(2.0**-52, 2.0**-1022, 1.7976931348623157e308, 1024, 1024),
    "float32": Format(2.0**-23, 2.0**-126, 3.4028234663852886e38, 64, 64),
    "float16": Format(2.0**-10, 2.0**-14, 65504.0, 6, 2),
    "bfloat16": Format(2.0**-7, 2.0**-126, 3.3895313892515355e38, 6, 2),
}
_COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
_CPU_ERROR_FACTOR = 4
_CPU_QUARTILE_FACTOR = 6  # Of normal errors, six upper quartiles are seven standard deviations.


@dataclass(frozen=True)
class Comparison:
    excess: float = 0.0  # The largest error over its tolerance. Above 1 is wrong.
    wrong: int = 0
    size: int = 0
    worst: Element | None = None
    problem: str = ""  # Set where elements cannot be compared at all.

    @property
    def ok(self) -> bool:
        return self.excess <= 1

    @property
    def message(self) -> str:
        if self.ok:
            return ""
        return self.problem or f"{self.wrong:,} of {self.size:,} values are wrong"


def compare(
    device: ArrayLike,
    reference: ArrayLike,
    cpu: ArrayLike | None = None,
    *,
    dtype: str | None = None,
    magnitude: ArrayLike | None = None,
    slack: float = 1.0,
    output: str = "",
) -> Comparison:
    """Judges the device's array. Integers and booleans must be equal.

    `reference` is the float64 result and `cpu` the CPU's in the device's precision. `dtype` names
    that precision, if it is not the array's own. `magnitude` is a number or an array; by default
    the reference's root mean square. `slack` widens the rounding for a result of several ops.
    """
    device, reference = np.asarray(device), np.asarray(reference)
    if device.shape != reference.shape:
        problem = f"{output or 'the result'} has shape {device.shape}, not {reference.shape}"
        return Comparison(np.inf, reference.size, reference.size, problem=problem)
    if reference.size == 0:
        return Comparison()
    shape, own = reference.shape, _COMPLEX_PARTS.get(device.dtype.name, device.dtype.name)
    with np.errstate(all="ignore"):
        if own in FORMATS:
            device, reference = _widen(device), _widen(reference)
            cpu = None if cpu is None else _widen(cpu)
            if magnitude is None:
                magnitude = typical_size(reference)
            elif np.ndim(magnitude):
                magnitude = _widen(np.broadcast_to(magnitude, shape))
            number_format = FORMATS[dtype or own]
            allowed = _tolerance(reference, cpu, number_format, magnitude, slack)
            excess = _excess(device, reference, cpu, allowed, number_format)
        else:
            device, reference, cpu = device.ravel(), reference.ravel(), None
            allowed = np.zeros(reference.size)
            excess = np.where(device == reference, 0.0, np.inf)
    at = int(np.argmax(excess))
    worst = Element(
        output=output,
        index=tuple(int(i) for i in np.unravel_index(at, shape)),
        device=_plain(device[at]),
        cpu=_plain((reference if cpu is None else cpu)[at]),
        reference=_plain(reference[at]),
        allowed=float(allowed[at]),
    )
    return Comparison(float(excess[at]), int(np.count_nonzero(excess > 1)), excess.size, worst)


def worst_of(comparisons: Iterable[Comparison]) -> Comparison:
    """One comparison for the outputs of one computation."""
    parts = list(comparisons)
    worst = max(parts, key=lambda part: part.excess, default=Comparison())
    return replace(worst, wrong=sum(p.wrong for p in parts), size=sum(p.size for p in parts))


def typical_size(values: ArrayLike) -> float:
    """The root mean square of the finite values."""
    sizes = np.abs(_widen(values))
    sizes = sizes[np.isfinite(sizes)]
    largest = float(sizes.max(initial=0))
    return largest * float(np.sqrt(np.mean(np.square(sizes / largest)))) if largest else 0.0


def _tolerance(
    reference: np.ndarray,
    cpu: np.ndarray | None,
    number: Format,
    magnitude: ArrayLike,
    slack: float,
) -> np.ndarray:
    ulps = number.own_ulps * _finite_size(reference) + number.term_ulps * _finite_size(magnitude)
    rounding = slack * number.epsilon * ulps + number.smallest
    if cpu is None:
        return rounding
    cpu_error = _finite_size(cpu - reference)
    # The CPU may be exact by luck where the device is not, so its usual error counts everywhere.
    share = cpu_error / rounding
    if share.max() * _CPU_QUARTILE_FACTOR > 1:
        rounding = rounding * max(1, _CPU_QUARTILE_FACTOR * np.quantile(share, 0.75))
    return rounding + _CPU_ERROR_FACTOR * cpu_error


def _excess(
    device: np.ndarray,
    reference: np.ndarray,
    cpu: np.ndarray | None,
    allowed: np.ndarray,
    number: Format,
) -> np.ndarray:
    excess = np.abs(device - reference) / allowed
    odd = ~np.isfinite(excess)
    if odd.any():
        got, right = device[odd], reference[odd]
        overflows = np.abs(right) + allowed[odd] > number.largest
        agrees = _same(got, right) | (overflows & (got == np.sign(right) * np.inf))
        if cpu is not None:
            host = cpu[odd]
            rounding = number.own_ulps * number.epsilon * _finite_size(host) + number.smallest
            agrees |= _same(got, host) | (np.abs(got - host) <= rounding)
        excess[odd] = np.where(agrees, 0.0, np.inf)
    return excess


def _same(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left == right) | (np.isnan(left) & np.isnan(right))


def _finite_size(values: ArrayLike) -> np.ndarray:
    sizes = np.abs(values)
    return np.where(np.isfinite(sizes), sizes, 0.0)


def _widen(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64).ravel()


def _plain(value: object) -> Scalar:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, (bool, int, float)) else str(value)
