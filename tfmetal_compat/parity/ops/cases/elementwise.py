"""Ops that treat each element alone, and their gradient ops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from tfmetal_compat.parity.spec import (
    FLOATS,
    LARGE_SHAPE,
    NUMBERS,
    SMALL_SHAPE,
    Arguments,
    Case,
    Input,
    booleans,
    cases_of,
    nonzero,
    normal,
    positive,
    special,
    uniform,
    untied,
    wide,
)

Domain = Callable[..., Input]
_spread = partial(normal, scale=4.0)  # Passes Relu6's knee.
_raised = partial(normal, mean=1.5, scale=3.0)
_unit = partial(uniform, -0.9, 0.9)
_fraction = partial(uniform, 0.05, 0.95)
_steps = partial(uniform, -40, 40)

# The ops, their argument, their domain, and whether their gradient is checked.
_UNARY: list[tuple[str, str, Domain, dict[str, Any]]] = [
    ("Abs Neg Square", "x", normal, {"dtypes": NUMBERS}),
    ("Tanh Erf Expm1 Atan Sinh Cosh Asinh", "x", normal, {}),
    ("Exp", "x", normal, {"slack": 2.0}),  # Its condition number reaches 88.
    ("Sqrt Rsqrt Log1p", "x", positive, {}),
    ("Reciprocal Inv", "x", nonzero, {}),
    ("Asin Atanh Tan", "x", _unit, {}),
    # Usual formulas for these have a small absolute error, not a small relative one.
    ("Sigmoid Sin Cos Erfc", "x", normal, {"rounding": "typical"}),
    ("Log Lgamma", "x", positive, {"rounding": "typical"}),
    ("Acos", "x", _unit, {"rounding": "typical"}),
    ("Acosh", "x", partial(uniform, 1.1, 5), {"rounding": "typical"}),
    ("Relu Relu6 LeakyRelu Softsign", "features", _raised, {}),
    ("Elu Selu Softplus", "features", _spread, {"rounding": "typical"}),
    ("Sign Floor Ceil Round Rint IsNan IsInf IsFinite", "x", _steps, {"gradient": ()}),
    ("ZerosLike OnesLike", "x", normal, {"gradient": (), "dtypes": NUMBERS}),
    ("Snapshot", "input", normal, {"gradient": (), "dtypes": NUMBERS}),
]

_BINARY: list[tuple[str, Domain, Domain, dict[str, Any]]] = [
    ("Add AddV2 Sub Mul SquaredDifference", normal, normal, {"dtypes": NUMBERS}),
    ("Maximum Minimum", normal, normal, {"dtypes": NUMBERS}),
    ("MulNoNan", normal, normal, {}),
    ("Div RealDiv DivNoNan Xdivy", normal, nonzero, {}),
    ("Atan2", nonzero, nonzero, {}),
    ("Pow", positive, normal, {"slack": 2.0}),
    ("Xlogy", normal, partial(uniform, 1.5, 5), {}),
    ("FloorDiv TruncateDiv FloorMod", _steps, nonzero, {"gradient": (), "dtypes": NUMBERS}),
    (
        "Equal NotEqual Less LessEqual Greater GreaterEqual",
        untied,
        untied,
        {"gradient": (), "dtypes": NUMBERS},
    ),
]

# The ops, the name and domain of what the forward op saw or gave, and the name of the gradient.
_GRADIENTS: list[tuple[str, str, Domain, str, dict[str, Any]]] = [
    ("ReluGrad Relu6Grad LeakyReluGrad SoftsignGrad", "features", _raised, "gradients", {}),
    ("SoftplusGrad", "features", _spread, "gradients", {"rounding": "typical"}),
    (
        "EluGrad SeluGrad",
        "outputs",
        partial(uniform, -0.9, 2),
        "gradients",
        {"rounding": "typical"},
    ),
    ("TanhGrad", "y", _unit, "dy", {"rounding": "typical"}),
    ("SigmoidGrad", "y", _fraction, "dy", {"rounding": "typical"}),
    ("SqrtGrad RsqrtGrad ReciprocalGrad", "y", positive, "dy", {}),
]

_SHAPES = {"small": SMALL_SHAPE, "aligned": (16, 64), "large": LARGE_SHAPE, "empty": (0, 3)}
_BROADCASTS = {
    "scalar": (SMALL_SHAPE, ()),
    "row": (SMALL_SHAPE, SMALL_SHAPE[1:]),
    "both broadcast": ((2, 1, 3, 1, 2), (5, 1, 7, 1)),
}
_CAST_TARGETS = (*FLOATS, "int32", "int64", "bool")


def cases() -> Iterator[Case]:
    yield from _unary()
    yield from _binary()
    yield from _gradient_ops()
    yield from _logic()
    yield from _casts()


def _unary() -> Iterator[Case]:
    for ops, name, domain, options in _UNARY:
        for op in ops.split():
            samples: dict[str, Arguments] = {
                **{label: {name: domain(*shape)} for label, shape in _SHAPES.items()},
                "wide": {name: wide(9, 111)},
                "special": {name: special(3, 15)},
                "scalar": {name: domain()},
            }
            if op == "LeakyRelu":
                samples["steep"] = {name: domain(*SMALL_SHAPE), "alpha": 1.5}
            yield from cases_of(op, samples, **{"gradient": ["small"], **options})


def _binary() -> Iterator[Case]:
    shapes = {**{label: (shape, shape) for label, shape in _SHAPES.items()}, **_BROADCASTS}
    for ops, left, right, options in _BINARY:
        samples = {label: {"x": left(*x), "y": right(*y)} for label, (x, y) in shapes.items()}
        samples["wide"] = {"x": wide(9, 111), "y": wide(9, 111)}
        samples["special"] = {"x": special(15, 15), "y": special(15, 15, stride=15)}
        for op in ops.split():
            yield from cases_of(op, samples, **{"gradient": ["row"], **options})


def _gradient_ops() -> Iterator[Case]:
    for ops, name, domain, upstream, options in _GRADIENTS:
        samples: dict[str, Arguments] = {
            label: {name: domain(*shape), upstream: normal(*shape)}
            for label, shape in _SHAPES.items()
        }
        samples["wide"] = {name: wide(9, 111), upstream: normal(9, 111)}
        samples["special"] = {name: special(3, 15), upstream: nonzero(3, 15)}
        for op in ops.split():
            steep = {"steep": {**samples["small"], "alpha": 1.5}} if op == "LeakyReluGrad" else {}
            # y cubed overflows or not by the order of the products, and either is right.
            kept = {k: v for k, v in samples.items() if (op, k) != ("RsqrtGrad", "wide")}
            yield from cases_of(op, {**kept, **steep}, **options)


def _logic() -> Iterator[Case]:
    shapes = {**{label: (shape, shape) for label, shape in _SHAPES.items()}, **_BROADCASTS}
    pairs = {label: {"x": booleans(*x), "y": booleans(*y)} for label, (x, y) in shapes.items()}
    for op in ("LogicalAnd", "LogicalOr"):
        yield from cases_of(op, pairs, dtypes=("bool",))
    singles = {label: {"x": booleans(*shape)} for label, shape in _SHAPES.items()}
    yield from cases_of("LogicalNot", singles, dtypes=("bool",))

    for op, first, second in (("Select", "x", "y"), ("SelectV2", "t", "e")):
        samples = {
            label: {"condition": booleans(*shape), first: normal(*shape), second: normal(*shape)}
            for label, shape in _SHAPES.items()
        }
        small = samples["small"]
        samples["special"] = {**small, first: special(*SMALL_SHAPE)}
        samples["scalar condition"] = {**small, "condition": booleans()}
        if op == "Select":
            samples["rows"] = {**small, "condition": booleans(SMALL_SHAPE[0])}
        else:
            samples["broadcast"] = {**small, "condition": booleans(3, 1), second: normal()}
        yield from cases_of(op, samples, gradient=["small"], dtypes=NUMBERS)

    clips = {
        label: {"t": normal(*shape), "clip_value_min": _unit(), "clip_value_max": uniform(1, 2)}
        for label, shape in _SHAPES.items()
    }
    yield from cases_of("ClipByValue", clips)


def _casts() -> Iterator[Case]:
    samples: dict[str, Arguments] = {
        f"to {target}": {"x": _steps(*SMALL_SHAPE), "DstT": target}
        for target in ("float16", "float32", *_CAST_TARGETS[2:])
    }
    for target in ("float16", "float32"):
        samples[f"large to {target}"] = {"x": _steps(*LARGE_SHAPE), "DstT": target}
        samples[f"special to {target}"] = {"x": special(3, 15), "DstT": target}
        samples[f"empty to {target}"] = {"x": normal(0, 3), "DstT": target}
    for case in cases_of("Cast", samples, dtypes=(*NUMBERS, "bool"), rounding="exact"):
        target = case.calls[0].arguments["DstT"]  # A cast to its own type runs no kernel.
        dtypes = tuple(dtype for dtype in case.dtypes if dtype != target)
        quick = ("eager",) if case.name == "Cast/large to float32" else case.quick
        yield replace(case, dtypes=dtypes, quick=quick)
