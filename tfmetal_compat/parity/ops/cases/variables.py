"""Assignments and optimizer steps. What is compared is every variable after each call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfmetal_compat.parity.spec import (
    LARGE_SHAPE,
    NUMBERS,
    SMALL_SHAPE,
    Arguments,
    Case,
    Input,
    Shape,
    cases_of,
    normal,
    scalar,
    special,
    uniform,
    unique_indices,
    variable,
)

_SHAPES = {"small": SMALL_SHAPE, "large": LARGE_SHAPE}
_STEPS = 12

# A large rate and epsilon, so that a wrong term is not lost in the rounding of the weights.
_SETTINGS = {
    "lr": 0.5,
    "alpha": 0.5,
    "epsilon": 0.125,
    "rho": 0.875,
    "momentum": 0.75,
    "beta1": 0.75,
    "beta2": 0.875,
    "beta1_power": 0.5625,
    "beta2_power": 0.765625,
    "l1": 0.125,
    "l2": 0.25,
    "lr_power": -0.5,
}
_SQUARES = ("v", "vhat", "ms", "accum_update")  # Slots that are never negative.

# The slots and the settings of each optimizer, and the flag that picks its other formula.
_OPTIMIZERS: dict[str, tuple[str, str, dict[str, bool]]] = {
    "GradientDescent": ("", "alpha", {}),
    "Momentum": ("accum", "lr momentum", {"use_nesterov": True}),
    "KerasMomentum": ("accum", "lr momentum", {"use_nesterov": True}),
    "Adagrad": ("accum", "lr", {"update_slots": False}),
    "AdagradV2": ("accum", "lr epsilon", {"update_slots": False}),
    "Adadelta": ("accum accum_update", "lr rho epsilon", {}),
    "RMSProp": ("ms mom", "lr rho momentum epsilon", {}),
    "CenteredRMSProp": ("mg ms mom", "lr rho momentum epsilon", {}),
    "Adam": ("m v", "beta1_power beta2_power lr beta1 beta2 epsilon", {"use_nesterov": True}),
    "AdamWithAmsgrad": ("m v vhat", "beta1_power beta2_power lr beta1 beta2 epsilon", {}),
    "AdaMax": ("m v", "beta1_power lr beta1 beta2 epsilon", {}),
    "Ftrl": ("accum linear", "lr l1 l2 lr_power", {}),
}
_WITHOUT_REF_FORM = ("KerasMomentum", "AdamWithAmsgrad", "AdaMax", "Ftrl")
_SPARSE = ("KerasMomentum", "AdagradV2", "Adadelta", "RMSProp", "Momentum")


def cases() -> Iterator[Case]:
    yield from _assignments()
    options: dict[str, Any] = {"rounding": "typical", "slack": 2.0}
    for name, (_, _, flag) in _OPTIMIZERS.items():
        samples = {label: _step(name, shape) for label, shape in _SHAPES.items()}
        samples.update({key: {**samples["small"], **flag} for key in flag})
        yield from cases_of(f"ResourceApply{name}", samples, repeats=_STEPS, **options)
        if name not in _WITHOUT_REF_FORM:
            refs = {label: _with_refs(arguments) for label, arguments in samples.items()}
            yield from cases_of(f"Apply{name}", refs, repeats=1, modes=("graph",), **options)
        if name in _SPARSE:
            sparse = {
                label: {
                    **samples[label],
                    "grad": normal(rows - 1, width),
                    "indices": unique_indices(rows, rows - 1),
                }
                for label, (rows, width) in _SHAPES.items()
            }
            yield from cases_of(f"ResourceSparseApply{name}", sparse, repeats=_STEPS, **options)


def _assignments() -> Iterator[Case]:
    samples = {
        label: {"resource": variable(normal(*shape)), "value": normal(*shape)}
        for label, shape in {**_SHAPES, "scalar": (), "empty": (0, 3)}.items()
    }
    samples["special"] = {**samples["small"], "value": special(*SMALL_SHAPE)}
    yield from cases_of("AssignVariableOp", samples, dtypes=NUMBERS)
    for op in ("AssignAddVariableOp", "AssignSubVariableOp"):
        yield from cases_of(op, samples, repeats=_STEPS, dtypes=NUMBERS, rounding="typical")
    slices = {
        label: {
            "ref": variable(normal(rows, width)),
            "begin": [1],
            "end": [rows],
            "strides": [1],
            "value": normal(rows - 1, width),
        }
        for label, (rows, width) in _SHAPES.items()
    }
    yield from cases_of("ResourceStridedSliceAssign", slices)


def _step(name: str, shape: Shape) -> Arguments:
    slots, settings, _ = _OPTIMIZERS[name]
    arguments: Arguments = {"var": variable(normal(*shape))}
    for slot in slots.split():
        squares = slot in _SQUARES or (slot == "accum" and "Momentum" not in name)
        # The mean square stays above the square of the mean, as it does in training.
        arguments[slot] = variable(uniform(1, 2, *shape) if squares else uniform(-0.9, 0.9, *shape))
    arguments.update({setting: scalar(_SETTINGS[setting]) for setting in settings.split()})
    arguments["delta" if name == "GradientDescent" else "grad"] = normal(*shape)
    return arguments


def _with_refs(arguments: Arguments) -> Arguments:
    return {
        name: replace(value, holder="ref")
        if isinstance(value, Input) and value.holder == "variable"
        else value
        for name, value in arguments.items()
    }
