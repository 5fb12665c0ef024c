"""`keras.optimizers.legacy.AdamW`, which Keras 2 recommends on a Mac and does not have."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, Union

import tensorflow as tf

from tfmetal_compat._core import import_hooks
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.fixes.adamw import classes
from tfmetal_compat.install import keras_modules

if TYPE_CHECKING:
    from keras.optimizers.schedules import LearningRateSchedule

    Schedule = Union[float, LearningRateSchedule, Callable[[], float]]


def install(patches: Patches, keras: ModuleType) -> None:
    adamw = adamw_class(keras)

    def export(name: str) -> None:
        module = import_hooks.loaded(name)
        if getattr(module, "Adam", None) in adamw.__mro__ and not hasattr(module, "AdamW"):
            patches.set(module, "AdamW", adamw)

    for name in classes.public_modules(keras, "optimizers.legacy"):
        export(name)
        patches.on_undo(import_hooks.after_import(name, partial(export, name)))


@cache
def adamw_class(keras: ModuleType) -> Any:
    if keras_modules.is_keras3(keras):
        raise UnavailableError("Keras 3 has no legacy optimizers: use tfmetal_compat.AdamW.")
    legacy_adam: Any = keras_modules.source_module(keras, "optimizers.legacy.adam").Adam
    # It gives a distributed variable and its copies one key.
    key_of = sys.modules[legacy_adam._get_hyper.__module__]._var_key

    @classes.utilities(keras).register_keras_serializable("tfmetal_compat")
    class AdamW(legacy_adam):
        """Adam after `w -= w * weight_decay * learning_rate`, as Keras's own AdamW has it.

        TensorFlow Addons' AdamW leaves the learning rate out, so its numbers mean far more.
        """

        def __init__(
            self,
            learning_rate: Schedule = 0.001,
            weight_decay: Schedule = 0.004,
            beta_1: Schedule = 0.9,
            beta_2: Schedule = 0.999,
            epsilon: float = 1e-7,
            amsgrad: bool = False,
            name: str = "AdamW",
            **kwargs: object,
        ) -> None:
            if weight_decay is None:
                raise ValueError("`weight_decay` must be a number. Received: weight_decay=None")
            super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, name, **kwargs)
            self._set_hyper("weight_decay", weight_decay)
            self.exclude_from_weight_decay()

        def exclude_from_weight_decay(
            self,
            var_list: Iterable[tf.Variable] | None = None,
            var_names: Iterable[str] | None = None,
        ) -> None:
            """Spares these variables, and those whose names match one of these patterns."""
            self._spared_keys = frozenset(map(key_of, var_list or ()))
            self._spared_names = frozenset(var_names or ())

        def get_config(self) -> dict[str, object]:
            decay = self._serialize_hyperparameter("weight_decay")
            return {**super().get_config(), "weight_decay": decay}

        def _prepare_local(self, var_device: str, var_dtype: tf.DType, apply_state: Any) -> None:
            super()._prepare_local(var_device, var_dtype, apply_state)
            state = apply_state[var_device, var_dtype]
            state["decay_rate"] = self._get_hyper("weight_decay", var_dtype) * state["lr_t"]

        def _resource_apply_dense(
            self, grad: tf.Tensor, var: tf.Variable, apply_state: Any = None
        ) -> tf.Operation:
            with tf.control_dependencies(self._decay(var, apply_state)):
                return super()._resource_apply_dense(grad, var, apply_state)

        def _resource_apply_sparse(
            self, grad: tf.Tensor, var: tf.Variable, indices: tf.Tensor, apply_state: Any = None
        ) -> tf.Operation:
            with tf.control_dependencies(self._decay(var, apply_state)):
                return super()._resource_apply_sparse(grad, var, indices, apply_state)

        def _decay(self, var: tf.Variable, apply_state: Any) -> list[tf.Operation]:
            spared = any(re.search(pattern, var.name) for pattern in self._spared_names)
            if spared or key_of(var) in self._spared_keys:
                return []
            place = var.device, var.dtype.base_dtype
            state = (apply_state or {}).get(place) or self._fallback_apply_state(*place)
            return [var.assign_sub(var * state["decay_rate"])]

    return AdamW
