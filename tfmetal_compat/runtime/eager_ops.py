"""Applies the rules to an op that runs eagerly."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfmetal_compat.graph import functions, op_defs
from tfmetal_compat.graph.site import Site
from tfmetal_compat.runtime.rules import Rule


class EagerOp(op_defs.BaseOp):
    """See `rules.Op`."""

    eager = True

    def __init__(
        self, op_type: str, site: Site, inputs: Sequence[tf.Tensor], attrs: Sequence[object] | None
    ) -> None:
        variable = next((tensor for tensor in inputs if tensor.dtype is tf.resource), None)
        super().__init__(op_type, site if variable is None else site.at(variable.device))
        self._inputs = inputs
        self._attrs = dict(zip(attrs[::2], attrs[1::2])) if attrs else {}

    def _given(self, name: str, unpack: op_defs.Unpack) -> object:
        return self._attrs.get(name)

    def input_shape(self, index: int) -> tf.TensorShape:
        return self._inputs[index].shape

    def output_shape(self, index: int = 0) -> tf.TensorShape:
        return tf.TensorShape(None)

    def is_scalar(self, index: int) -> bool:
        return bool(self._inputs[index].ndim == 0)

    def constant(self, index: int) -> np.ndarray:
        return self._inputs[index].numpy()

    literal = constant

    def producer(self, index: int) -> None:
        return None

    def overwrites(self, read: object) -> bool:
        return False

    def is_sole_consumer(self, index: int) -> bool:
        return False

    def run_lowered(self, rule: Rule) -> list[tf.Tensor]:
        """The caller then records the stock op on the tape, as if that had run."""
        with functions.unobserved():
            outputs = op_defs.as_outputs(rule.lower(self, *self._inputs))
            # The tape tells tensors apart by identity, so an output must not be an input.
            given = {id(tensor) for tensor in self._inputs}
            return [tf.identity(out) if id(out) in given else out for out in outputs]
