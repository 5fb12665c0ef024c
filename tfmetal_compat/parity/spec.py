"""What a case is: calls of raw ops on inputs that the host makes from a seed."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from tfmetal_compat.parity import values

FLOATS = ("float32", "float16", "bfloat16")
NUMBERS = (*FLOATS, "int32", "int64")
MODES = ("eager", "graph")
LARGE = 65_536
SMALL_SHAPE = (3, 37)  # Odd sizes leave a tail after any vector width.
LARGE_SHAPE = (257, 263)
SETUP_OPS = {"variable": "AssignVariableOp", "ref": "ScatterNdUpdate"}

# The size of the terms that may cancel in an element, which widens its allowance:
#   own      nothing cancels
#   exact    the same, and the result is as precise as its own dtype, whatever the input's
#   terms    the op is a sum of products: the same op on its inputs' absolute values
#   typical  the result's root mean square, and at least 1
Rounding = Literal["own", "exact", "terms", "typical"]
Shape = tuple[int, ...]
Arguments = dict[str, Any]

_TRAITS: dict[Any, str] = {
    values.wide: "tiny and huge inputs",
    values.special: "special values (0, huge, infinite, NaN)",
    values.spiked: "infinite or NaN inputs",
}


class Marker(enum.Enum):
    DTYPE = "the dtype of the run"
    PREVIOUS = "the first output of the call before"


@dataclass(frozen=True)
class Input:
    """An array from `make(rng, shape, *options)`. It reaches a graph as an argument."""

    make: Callable[..., Any]
    shape: Shape
    options: tuple[Any, ...] = ()
    dtype: str | None = None  # None is the dtype of the run.
    holder: Literal["tensor", "variable", "ref"] = "tensor"
    source: str | None = None  # An earlier input that `make` gets in place of `rng`.
    name: str = ""  # Inputs that share a name are one tensor.


@dataclass(frozen=True)
class Output:
    """An output of an earlier call."""

    call: int
    index: int


@dataclass(frozen=True)
class Constant:
    """A tensor whose value the graph's optimizer knows."""

    items: Sequence[object]
    dtype: str
    shape: Shape


@dataclass(frozen=True)
class Call:
    op: str
    arguments: Arguments  # Tensors, lists of them, markers and attributes.


@dataclass(frozen=True)
class Case:
    name: str
    ops: tuple[str, ...]  # What it is about: one op, or a chain in the order of its data flow.
    calls: tuple[Call, ...]
    # Stands in for the only call's op. With `on_host=True` it must give the reference.
    function: Callable[..., Any] | None = None
    gradient: bool = False  # Compares the inputs' gradients too.
    rounding: Rounding = "own"
    slack: float = 1.0
    dtypes: tuple[str, ...] = FLOATS
    modes: tuple[str, ...] = MODES
    repeats: int = 1
    outputs: int | None = None  # How many leading outputs have a meaning that devices share.
    distribution: tuple[Any, ...] | None = None  # Of a random op: a name and its bounds.
    quick: tuple[str, ...] = ()  # The modes in which `--quick` runs it.
    always: bool = False  # It runs even where the op's other cases found no kernel.
    raw_only: bool = False  # It calls a kernel as no script does, so no fix applies to it.
    fault: str = ""  # The known fault that it looks for.
    is_pair: bool = False  # Its first call may spoil its second, and others that follow.
    reaches: tuple[str, ...] = ()  # Kernels that only a rewrite of its ops leads to.
    exposed: bool = False  # Returns every call's output, which keeps the device from fusing.
    seed_name: str = field(default="", repr=False)  # Shares the inputs of the case of that name.

    @property
    def composite(self) -> bool:
        """Whether a failure could be due to more than one op."""
        return self.gradient or self.function is not None or len(self.ops) > 1

    @cached_property
    def bound_calls(self) -> tuple[tuple[Call, ...], dict[str, Input]]:
        """The calls with each input replaced by a `Named`, and the inputs by those names."""
        inputs: dict[str, Input] = {}

        def bind(name: str, value: object) -> object:
            if isinstance(value, list):
                return [bind(f"{name}_{i}", item) for i, item in enumerate(value)]
            if not isinstance(value, Input):
                return value
            name = value.name or name
            while name in inputs and not value.name:
                name += "_"
            inputs[name] = value
            return Named(name)

        calls = tuple(
            Call(call.op, {name: bind(name, value) for name, value in call.arguments.items()})
            for call in self.calls
        )
        return calls, inputs

    @property
    def inputs(self) -> dict[str, Input]:
        return self.bound_calls[1]

    @property
    def holders(self) -> set[str]:
        return {item.holder for item in self.inputs.values()}

    @property
    def setup_ops(self) -> set[str]:
        """The ops that give its variables their first values."""
        return {SETUP_OPS[holder] for holder in self.holders if holder in SETUP_OPS}

    @property
    def size(self) -> int:
        if self.distribution:
            return math.prod(self.calls[0].arguments["shape"])
        return max((math.prod(item.shape) for item in self.inputs.values()), default=0)

    @property
    def traits(self) -> list[str]:
        """What is unusual about its inputs."""
        found = [_TRAITS[item.make] for item in self.inputs.values() if item.make in _TRAITS]
        empty = any(0 in item.shape for item in self.inputs.values())
        return list(dict.fromkeys(found + ["empty tensors"] * empty))


@dataclass(frozen=True)
class Named:
    name: str


def normal(*shape: int, mean: float = 0.0, scale: float = 1.0) -> Input:
    return Input(values.normal, shape, (mean, scale))


def uniform(low: float, high: float, *shape: int) -> Input:
    return Input(values.uniform, shape, (low, high))


def positive(*shape: int) -> Input:
    return uniform(0.25, 3.0, *shape)


def nonzero(*shape: int) -> Input:
    return Input(values.nonzero, shape)


def untied(*shape: int) -> Input:
    return Input(values.untied, shape)


def wide(*shape: int) -> Input:
    return Input(values.wide, shape)


def special(*shape: int, stride: int = 1) -> Input:
    return Input(values.special, shape, (stride,))


def spiked(*shape: int) -> Input:
    return Input(values.spiked, shape)


def scalar(value: float, dtype: str | None = None) -> Input:
    return Input(values.given, (), (value,), dtype)


def vector(items: Sequence[object], dtype: str | None = None) -> Input:
    return Input(values.given, (len(items),), (tuple(items),), dtype)


def booleans(*shape: int) -> Input:
    return Input(values.integers, shape, (0, 2), "bool")


def indices(limit: int, *shape: int, dtype: str = "int32") -> Input:
    return Input(values.integers, shape, (0, limit), dtype)


def unique_indices(limit: int, *shape: int) -> Input:
    return Input(values.unique, shape, (limit,), "int32")


def variable(value: Input) -> Input:
    return replace(value, holder="variable")


def cases_of(
    op: str,
    samples: Mapping[str, Arguments],
    *,
    gradient: Collection[str] = (),
    repeats: int = 32,
    **options: Any,
) -> Iterator[Case]:
    """The cases of one op. The first sample should be small and plain.

    It is also called `repeats` times, before anything else, so that a fault that begins at a
    later call shows its number. `gradient` names the samples that are differentiated.
    """
    base = Case("", (op,), (), **options)
    for position, (label, arguments) in enumerate(samples.items()):
        case = replace(base, name=f"{op}/{label}", calls=(Call(op, arguments),))
        if position == 0 and repeats > 1:
            yield replace(
                case,
                name=f"{op}/repeated",
                repeats=repeats,
                dtypes=case.dtypes[:1],
                quick=("eager",),
            )
        quick = ("eager",) if label in ("large", "special") and "eager" in case.modes else ()
        plain = position == 0 or label == "large"  # Integers get these samples alone.
        dtypes = case.dtypes if plain or case.dtypes != NUMBERS else FLOATS
        yield replace(case, quick=quick, dtypes=dtypes)
        if label in gradient:
            floats = tuple(dtype for dtype in case.dtypes if dtype in FLOATS)
            yield replace(
                case,
                name=f"{case.name}/gradient",
                gradient=True,
                rounding="typical",
                slack=4.0,
                dtypes=floats if label == next(iter(gradient)) else floats[:1],
            )
