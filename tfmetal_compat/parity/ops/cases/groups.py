"""Groups of small ops. With the fixes on, each kind becomes one generated kernel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfmetal_compat.parity.spec import LARGE_SHAPE, SMALL_SHAPE, Call, Case, normal

if TYPE_CHECKING:
    import tensorflow as tf


def cases() -> Iterator[Case]:
    for function, ops in _GROUPS:
        for label, shape in (("small", SMALL_SHAPE), ("large", LARGE_SHAPE)):
            yield Case(
                f"{function.__name__.replace('_', ' ')}/{label}",
                ops,
                (Call(function.__name__, {"x": normal(*shape), "row": normal(shape[-1])}),),
                function=function,
                gradient=function is layer_normalization and label == "small",
                rounding="typical",
                slack=8.0,
                dtypes=("float32",),
                modes=("graph",),
                quick=("graph",) if label == "small" else (),
            )


def biased_gelu(x: tf.Tensor, row: tf.Tensor, on_host: bool) -> tf.Tensor:
    import tensorflow as tf

    return (x + row) * (1 + tf.math.erf((x + row) * 0.5**0.5)) * 0.5


def layer_normalization(x: tf.Tensor, row: tf.Tensor, on_host: bool) -> tf.Tensor:
    import tensorflow as tf

    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-3) * row


def separate_updates(x: tf.Tensor, row: tf.Tensor, on_host: bool) -> list[tf.Tensor]:
    import tensorflow as tf

    return [each - tf.maximum(each * each, 0.5) for each in (x, row)]


_GROUPS = [
    (biased_gelu, ("AddV2", "Mul", "Erf")),
    (layer_normalization, ("Mean", "SquaredDifference", "Rsqrt", "Mul")),
    (separate_updates, ("Mul", "Maximum", "Sub")),
]
