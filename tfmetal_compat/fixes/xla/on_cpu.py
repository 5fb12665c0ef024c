"""XLA still works on the CPU, so a single op that needs it can go there."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfmetal_compat.runtime.rules import Op


def compiled_on_cpu(op: Op, *inputs: Any) -> Any:
    function = tf.function(lambda *given: op.rerun(*given), jit_compile=True, autograph=False)
    with tf.device("/device:CPU:0"):
        # A concrete function is compiled even under `run_functions_eagerly`.
        return function.get_concrete_function(*inputs)(*inputs)
