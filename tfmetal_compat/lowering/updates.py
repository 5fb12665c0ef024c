"""The arithmetic of TensorFlow's update ops, for tensors or anything else that has operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, TypeVar

T = TypeVar("T", bound="Number")


class Number(Protocol):
    def __add__(self: T, other: T, /) -> T: ...
    def __sub__(self: T, other: T, /) -> T: ...
    def __rsub__(self: T, other: int, /) -> T: ...
    def __mul__(self: T, other: T, /) -> T: ...
    def __truediv__(self: T, other: T, /) -> T: ...


class Settings(NamedTuple):
    """What a formula needs besides the op's inputs."""

    sqrt: Callable
    maximum: Callable
    attrs: Mapping[str, object]


def _descent(_: Settings, var: T, rate: T, step: T) -> list[T]:
    return [var - step * rate]


def _keras_momentum(op: Settings, var: T, accum: T, rate: T, grad: T, momentum: T) -> list[T]:
    accum = accum * momentum - grad * rate
    return [var + (accum * momentum - grad * rate if op.attrs["use_nesterov"] else accum), accum]


def _adagrad(op: Settings, var: T, accum: T, rate: T, *rest: T) -> list[T]:
    *epsilon, grad = rest
    accum = accum + grad * grad if op.attrs["update_slots"] else accum
    root = op.sqrt(accum) + epsilon[0] if epsilon else op.sqrt(accum)
    return [var - grad * rate / root, accum]


def _adadelta(op: Settings, var: T, accum: T, steps: T, *rest: T) -> list[T]:
    rate, rho, epsilon, grad = rest
    accum = accum * rho + grad * grad * (1 - rho)
    step = op.sqrt(steps + epsilon) / op.sqrt(accum + epsilon) * grad
    return [var - step * rate, accum, steps * rho + step * step * (1 - rho)]


def _rmsprop(op: Settings, var: T, *rest: T) -> list[T]:
    *means, square, mom, rate, rho, momentum, epsilon, grad = rest
    square = square + (grad * grad - square) * (1 - rho)
    means = [mean + (grad - mean) * (1 - rho) for mean in means]
    variance = square - means[0] * means[0] if means else square
    mom = mom * momentum + grad * rate / op.sqrt(variance + epsilon)
    return [var - mom, *means, square, mom]


def _adam(op: Settings, var: T, m: T, v: T, *rest: T) -> list[T]:
    *largest, beta1_power, beta2_power, rate, beta1, beta2, epsilon, grad = rest
    rate = rate * op.sqrt(1 - beta2_power) / (1 - beta1_power)
    m = m + (grad - m) * (1 - beta1)
    v = v + (grad * grad - v) * (1 - beta2)
    step = grad * (1 - beta1) + m * beta1 if op.attrs.get("use_nesterov") else m
    largest = [op.maximum(before, v) for before in largest]
    return [var - step * rate / (op.sqrt([*largest, v][0]) + epsilon), m, v, *largest]


# Each takes the op's inputs, with values in place of variables, and gives their new values.
FORMULAS: dict[str, Callable[..., list]] = {
    "ResourceApplyGradientDescent": _descent,
    "ResourceApplyKerasMomentum": _keras_momentum,
    "ResourceApplyAdagrad": _adagrad,
    "ResourceApplyAdagradV2": _adagrad,
    "ResourceApplyAdadelta": _adadelta,
    "ResourceApplyRMSProp": _rmsprop,
    "ResourceApplyCenteredRMSProp": _rmsprop,
    "ResourceApplyAdam": _adam,
    "ResourceApplyAdamWithAmsgrad": _adam,
}
