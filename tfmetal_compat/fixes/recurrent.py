"""LSTM and GRU, whose fused kernel drops a bias, ignores masks and swaps two gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType

import tensorflow as tf
from packaging.version import Version

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.install import keras_modules
from tfmetal_compat.lowering import recurrent
from tfmetal_compat.runtime.rules import Decline, Op, Rule, RuleSet


def rules() -> RuleSet:
    # The CPU has no such kernels, so even an op that is placed there runs on the GPU.
    return [
        Rule(recurrent.FORWARD, recurrent.forward, _is_served, static_shapes=True, on_cpu=True),
        Rule(recurrent.BACKWARD, recurrent.backward, _is_served, static_shapes=True, on_cpu=True),
        Rule(
            recurrent.FORWARD,
            lambda op, *inputs: op.rerun(*inputs, is_training=True),
            when=lambda op: op.has_kernel() and not (op.attr("is_training") or op.attr("dropout")),
            on_cpu=True,
        ),
    ]


def _is_served(op: Op) -> bool | Decline:
    if not op.has_kernel("GPU"):
        return False
    attrs = op.attrs()
    if attrs["rnn_mode"] not in recurrent.GATES or attrs.get("num_proj"):
        return Decline("it is neither a plain LSTM nor a GRU")
    if (attrs["direction"], attrs["input_mode"]) != ("unidirectional", "linear_input"):
        return Decline("it holds two directions, or skips the input's weights")
    state = op.input_shape(1)
    layers = state[0 if attrs.get("time_major", True) else 1] if state.rank == 3 else None
    return layers in (1, None) or Decline("it holds several layers")


def patch_keras(patches: Patches, keras: ModuleType) -> None:
    """Before 3.12, Keras 3 gives the fused GRU's state bare, and takes each row for a state."""

    def list_state(
        original: Callable[..., Sequence[tf.Tensor]], *given: object, **named: object
    ) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        last, outputs, state = original(*given, **named)
        return last, outputs, tf.nest.flatten(state)

    if keras_modules.is_keras3(keras) and Version(keras.__version__).release < (3, 12):
        patches.wrap(keras_modules.source_module(keras, "backend"), "gru", list_state)


HOOKS = Hooks(rules=rules, patch_keras=patch_keras)
