"""The table of cases, one module an op family. Nothing here loads TensorFlow."""

from __future__ import annotations

from functools import cache

from tfmetal_compat.parity.ops.cases import (
    arrays,
    elementwise,
    groups,
    images,
    indexing,
    pairs,
    patterns,
    products,
    randomness,
    recurrent,
    reductions,
    reported,
    variables,
)
from tfmetal_compat.parity.spec import Case

FAMILIES = (
    elementwise,
    products,
    images,
    reductions,
    arrays,
    indexing,
    variables,
    randomness,
    recurrent,
    patterns,
    groups,
    reported,
    pairs,
)


@cache
def all_cases() -> tuple[Case, ...]:
    return tuple(case for family in FAMILIES for case in family.cases())


def op_names() -> list[str]:
    """Every op that some case is about."""
    return sorted({op for case in all_cases() for op in (*case.ops, *case.reaches)})
