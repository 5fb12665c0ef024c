"""Keeps activations out of the plugin's fusions, which lose them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfmetal_compat.runtime.rules import Op, Rule

FUSED_ACTIVATIONS = ("Relu", "Relu6", "LeakyRelu", "Elu")
DEVICE_FLOATS = (tf.float32, tf.float16, tf.bfloat16)


def _behind_barrier(op: Op, features: Any) -> Any:
    # Grappler removes an Identity before the plugin looks, but not a Snapshot. The activation
    # itself stays stock, and with it NaN and the gradient at 0.
    return op.rerun(tf.raw_ops.Snapshot(input=features))


def rules() -> Sequence[Rule]:
    return [
        Rule(
            FUSED_ACTIVATIONS,
            _behind_barrier,
            when=lambda op: op.attr("T") in DEVICE_FLOATS,
            eager=False,
        )
    ]
