"""Keeps apart the calls that the plugin's cache of graphs takes for one.

A key leaves out batch normalization's epsilon and a scatter's index type, and it holds other
values to six decimals. So only one of the calls that share a key may reach the plugin's kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import SupportsFloat, cast

import numpy as np
import tensorflow as tf

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.graph import op_defs
from tfmetal_compat.lowering import cpu, normalization
from tfmetal_compat.runtime.arguments import attribute
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_NORMALIZATIONS: dict[str, Callable[..., list[tf.Tensor]]] = {
    "FusedBatchNormV3": normalization.forward,
    "FusedBatchNormGradV3": normalization.backward,
}
_SCATTERS = (
    *(f"ResourceScatter{kind}" for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")),
    *(
        f"{family}{kind}"
        for family in ("ResourceScatterNd", "TensorScatter")
        for kind in ("Update", "Add", "Sub", "Min", "Max")
    ),
    *("ScatterNd", "ScatterNdNonAliasingAdd"),
)
# The inputs whose values go into the key.
_VALUES = {"Fill": [1], "PadV2": [2], "Range": [0, 1, 2]}

# The plugin's cache lives as long as the process, and so do these two.
_claims: dict[np.float32, set[tuple[int | None, ...]]] = {}  # The image shapes of each epsilon.
_refused: set[np.float32] = set()  # Our forward op has run with these, so our gradient must.


def rules() -> RuleSet:
    lowerings: dict[str, Callable[..., object]] = {
        "Fill": _fill,
        "PadV2": _pad,
        "Range": cpu.rerun_on_cpu,
    }
    return [
        Rule(
            _NORMALIZATIONS,
            _normalize,
            when=_may_collide,
            eager_filter=_may_be_unclaimed,
            static_shapes=True,
            variant=lambda op: len(_refused),
        ),
        Rule(_SCATTERS, _with_int32_indices, _has_int64_indices, eager_filter=_mentions_int64),
        *(
            Rule([op], lower, when=_has_unclear_value, eager_filter=_filter_for(_VALUES[op]))
            for op, lower in lowerings.items()
        ),
    ]


def claim(epsilon: float, shape: tf.TensorShape) -> bool:
    """Whether the fused kernel may have this epsilon for such images. The first to ask gets it."""
    own, shape = np.float32(epsilon), shape.with_rank(shape.rank or 4)
    taken = [sizes for other, shapes in _claims.items() if other != own for sizes in shapes]
    if any(map(shape.is_compatible_with, taken)):
        return False
    _claims.setdefault(own, set()).add(tuple(shape))
    return True


def _is_claimed(epsilon: float, shape: Iterable[int | None]) -> bool:
    return np.float32(epsilon) not in _refused and tuple(shape) in _claims.get(
        np.float32(epsilon), ()
    )


def _may_be_unclaimed(arguments: Sequence[object]) -> bool:
    epsilon = attribute(arguments, "epsilon") or 1e-4
    return not _is_claimed(epsilon, getattr(arguments[0], "shape", ()))


def _may_collide(op: Op) -> bool:
    if not op.has_kernel("GPU"):
        return False
    shape = op.input_shape(0)
    return shape.rank is None or not _is_claimed(op.attr("epsilon"), shape)


def _normalize(op: Op, image: tf.Tensor, *rest: tf.Tensor) -> list[tf.Tensor]:
    epsilon, is_forward = op.attr("epsilon"), "Grad" not in op.type
    # The gradient's own key has epsilon to six decimals, which may not tell two apart either.
    if (is_forward or np.float32(epsilon) not in _refused) and claim(epsilon, image.shape):
        return op.rerun(image, *rest)
    if is_forward:
        _refused.add(np.float32(epsilon))
    return _NORMALIZATIONS[op.type](op.attrs(), image, *rest)


def _mentions_int64(arguments: Sequence[object]) -> bool:
    return any(getattr(argument, "dtype", None) == "int64" for argument in arguments)


def _has_int64_indices(op: Op) -> bool:
    return op.attr("Tindices") == tf.int64 and op.has_kernel("GPU")


def _with_int32_indices(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    pairs = zip(op_defs.parameters(op.type), inputs)
    return op.rerun(*(tf.cast(x, tf.int32) if n in ("indices", "shape") else x for n, x in pairs))


def _is_clear(value: SupportsFloat) -> bool:
    """Whether it is the one number that its six decimals stand for."""
    number = float(value)
    return number != number or np.float32(round(number, 6)) == np.float32(number)


def _filter_for(positions: list[int]) -> Callable[[Sequence[object]], bool]:
    return lambda given: not all(_is_clear(cast(SupportsFloat, given[at])) for at in positions)


def _has_unclear_value(op: Op) -> bool:
    if not op.attr("Tidx" if op.type == "Range" else "T").is_floating or not op.has_kernel("GPU"):
        return False
    values = [op.literal(at) for at in _VALUES[op.type]]
    return any(value is None or (value.ndim == 0 and not _is_clear(value)) for value in values)


def _fill(op: Op, sizes: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return tf.broadcast_to(tf.reshape(value, []), sizes)


def _pad(op: Op, x: tf.Tensor, widths: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    inside = tf.pad(tf.broadcast_to(tf.ones([], x.dtype), tf.shape(x)), widths)
    return tf.where(inside > 0, tf.pad(x, widths), value)


HOOKS = Hooks(rules=rules)
