"""Einsum as one matrix product, with as few transposes as its operands allow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfmetal_compat.lowering.sizes import sizes_of


class Labels(NamedTuple):
    """One letter for each axis."""

    operands: list[str]
    result: str


def parse(equation: str, ranks: Sequence[int | None]) -> Labels | None:
    """None for a diagonal, or where a rank is unknown or does not fit."""
    given, _, result = equation.partition("->")
    operands, longest = [], ""
    for labels, rank in zip(given.split(","), ranks):
        hidden = -1 if rank is None else rank - len(labels.replace("...", ""))
        if hidden < 0 or (hidden and "..." not in labels):
            return None
        letters = "".join(chr(0x100 + place) for place in reversed(range(hidden)))
        operands.append(labels.replace("...", letters))
        longest = max(longest, letters, key=len)
    if longest and "..." not in result:
        return None
    result = result.replace("...", longest)
    has_diagonal = any(len(set(labels)) < len(labels) for labels in (*operands, result))
    return None if has_diagonal else Labels(operands, result)


def compute(equation: str, *inputs: tf.Tensor) -> tf.Tensor:
    labels = parse(equation, [tensor.shape.rank for tensor in inputs])
    assert labels is not None
    operands = []
    for index, (tensor, own) in enumerate(zip(inputs, labels.operands)):
        needed = labels.result + "".join(labels.operands[:index] + labels.operands[index + 1 :])
        summed = [axis for axis, label in enumerate(own) if label not in needed]
        operands.append((tf.reduce_sum(tensor, summed) if summed else tensor, _in(own, needed)))
    found = operands[0] if len(operands) == 1 else _product(*operands, result=labels.result)
    return _ordered(*found, labels.result)


def _product(*operands: tuple[tf.Tensor, str], result: str) -> tuple[tf.Tensor, str]:
    (a, left), (b, right) = operands
    batch = _in(_in(result, left), right)
    unshared = _without(result, batch)
    if unshared and unshared[0] in right:
        (b, right), (a, left) = operands
    inner = _without(_in(left, right), batch)
    rows, columns = _without(left, right), _without(right, left)
    sizes = {**dict(zip(left, sizes_of(a, len(left)))), **dict(zip(right, sizes_of(b, len(right))))}

    def matrices(tensor: tf.Tensor, own: str, first: str, second: str) -> tuple[tf.Tensor, bool]:
        is_flipped = own != batch + first + second and own[-1:] in first
        groups = (second, first) if is_flipped else (first, second)
        ordered = _ordered(tensor, own, batch + "".join(groups))
        leading = sizes_of(ordered, len(own))[: len(batch)]
        merged = [math.prod(sizes[label] for label in group) for group in groups]
        return tf.reshape(ordered, [*leading, *merged]), is_flipped

    a, flip_a = matrices(a, left, rows, inner)
    b, flip_b = matrices(b, right, inner, columns)
    product = tf.matmul(a, b, adjoint_a=flip_a, adjoint_b=flip_b)
    leading = sizes_of(product, len(batch) + 2)[:-2]
    shape = [*leading, *(sizes[label] for label in rows + columns)]
    return tf.reshape(product, shape), batch + rows + columns


def _ordered(tensor: tf.Tensor, labels: str, wanted: str) -> tf.Tensor:
    return tensor if labels == wanted else tf.transpose(tensor, list(map(labels.index, wanted)))


def _in(labels: str, others: str) -> str:
    return "".join(label for label in labels if label in others)


def _without(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)
