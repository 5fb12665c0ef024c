"""Steps Adam and AdamW with three launches a variable, where Keras's small ops take 23.

Only methods are replaced, so variables, configs and saved files stay Keras's own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes.adamw import classes, slots
from tfmetal_compat.graph import devices, registry

if TYPE_CHECKING:
    from keras.optimizers import Optimizer

# The method that loops over the variables, in Keras 2 and in Keras 3.
_STEP_METHODS = ("_distributed_apply_gradients_fn", "_distributed_tf_update_step")


class _Step(threading.local):
    coefficients: dict[object, dict[str, tf.Tensor]] | None = (
        None  # Shared by one step's variables.
    )


class _FusedAdam:
    def __init__(self, keras: ModuleType, optimizer_class: type[Optimizer]) -> None:
        self._class = optimizer_class
        self._stock_classes = [classes.current(keras)[name] for name in ("adam", "adamw")]
        self._step = _Step()

    def step(
        self, original: Callable[..., object], optimizer: Optimizer, *args: object, **kwargs: object
    ) -> object:
        # A subclass may change the rate or the betas from one variable to the next.
        shared: dict[object, dict[str, tf.Tensor]] | None = (
            {} if type(optimizer) in self._stock_classes else None
        )
        outer, self._step.coefficients = self._step.coefficients, shared
        try:
            return original(optimizer, *args, **kwargs)
        finally:
            self._step.coefficients = outer

    def update_step(
        self,
        original: Callable[..., object],
        optimizer: Optimizer,
        gradient: tf.Tensor,
        variable: tf.Variable,
        *args: object,
        **kwargs: object,
    ) -> object:
        state = self._state(optimizer, gradient, variable)
        if state is not None:
            given_rate = args[0] if args else kwargs.get("learning_rate")
            coefficients = self._coefficients(optimizer, given_rate, state["var"].device)
            if all(value.shape.rank == 0 for value in coefficients.values()):
                handles = {name: slot.handle for name, slot in state.items()}
                apply = getattr(tf.raw_ops, _op_for(optimizer))
                apply(grad=slots.dense(gradient, state["var"]), **handles, **coefficients)
                return None
        return original(optimizer, gradient, variable, *args, **kwargs)

    def update_step_xla(
        self, optimizer: Optimizer, gradient: tf.Tensor, variable: tf.Variable, key: object
    ) -> object:
        """Keras 2 compiles a function for each variable, which could share no coefficients."""
        if devices.type_of(variable.device) == "GPU":
            return optimizer._update_step(gradient, variable)
        base: Any = super(self._class, optimizer)
        return base._update_step_xla(gradient, variable, key)

    def decay(
        self, original: Callable[..., object], optimizer: Optimizer, variables: list[tf.Variable]
    ) -> object:
        # A subclass may change the decay from one variable to the next.
        is_stock = type(optimizer) in self._stock_classes
        if optimizer.weight_decay is None or not is_stock or slots.uses_dtensor(optimizer):
            return original(optimizer, variables)
        rates: dict[object, tf.Tensor] = {}

        def decay_one(variable: tf.Variable) -> None:
            if optimizer._use_weight_decay(variable):
                place = variable.dtype, variable.device
                if place not in rates:
                    rate = tf.cast(optimizer.learning_rate, variable.dtype)
                    rates[place] = rate * tf.cast(optimizer.weight_decay, variable.dtype)
                variable.assign_sub(variable * rates[place])

        def decay_all(strategy: tf.distribute.Strategy, given: list[tf.Variable]) -> None:
            for variable in given:
                strategy.extended.update(slots.plain(variable), decay_one, group=False)

        merge_call = tf.__internal__.distribute.interim.maybe_merge_call
        return merge_call(decay_all, optimizer._distribution_strategy, variables)

    def _state(
        self, optimizer: Optimizer, gradient: tf.Tensor, variable: tf.Variable
    ) -> dict[str, tf.Variable] | None:
        lists = {"m": "_momentums", "v": "_velocities"}
        if optimizer.amsgrad:
            lists["vhat"] = "_velocity_hats"
        state = slots.of(self._class, optimizer, gradient, variable, lists)
        if state is None:
            return None
        device = devices.type_of(state["var"].device) or "CPU"
        return state if registry.has_kernel(_op_for(optimizer), {"T": tf.float32}, device) else None

    def _coefficients(
        self, optimizer: Optimizer, given_rate: object, device: str
    ) -> dict[str, tf.Tensor]:
        shared = {} if self._step.coefficients is None else self._step.coefficients
        place = tf.compat.v1.get_default_graph(), device
        if place not in shared:
            rate = optimizer.learning_rate if given_rate is None else given_rate
            step = tf.cast(optimizer.iterations + 1, tf.float32)
            beta1, beta2 = (tf.cast(b, tf.float32) for b in (optimizer.beta_1, optimizer.beta_2))
            shared[place] = {
                "lr": tf.convert_to_tensor(tf.cast(rate, tf.float32)),
                "beta1": beta1,
                "beta2": beta2,
                "beta1_power": tf.pow(beta1, step),
                "beta2_power": tf.pow(beta2, step),
                "epsilon": tf.cast(optimizer.epsilon, tf.float32),
            }
        return shared[place]


def _op_for(optimizer: Optimizer) -> str:
    return "ResourceApplyAdamWithAmsgrad" if optimizer.amsgrad else "ResourceApplyAdam"


def install(patches: Patches, keras: ModuleType) -> None:
    adam, adamw = (classes.current(keras)[name] for name in ("adam", "adamw"))
    for optimizer_class in [adam] if issubclass(adamw, adam) else [adam, adamw]:
        fused = _FusedAdam(keras, optimizer_class)
        patches.wrap(optimizer_class, "update_step", fused.update_step)
        patches.wrap(optimizer_class, "_apply_weight_decay", fused.decay)
        for name in _STEP_METHODS:
            if hasattr(optimizer_class, name):
                patches.wrap(optimizer_class, name, fused.step)
        if hasattr(optimizer_class, "_update_step_xla"):
            patches.set(optimizer_class, "_update_step_xla", _as_method(fused.update_step_xla))


def _as_method(function: Callable[..., object]) -> Callable[..., object]:
    return lambda *arguments: function(*arguments)
