"""Steps Adam and AdamW with three launches a variable, where Keras's small ops take 23.

Only methods are replaced, so variables, configs and saved files stay Keras's own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensorflow as tf

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes.adamw import classes
from tfmetal_compat.graph import devices, registry
from tfmetal_compat.install import keras_modules

# The method that loops over the variables, in Keras 2 and in Keras 3.
_STEP_METHODS = ("_distributed_apply_gradients_fn", "_distributed_tf_update_step")
# Keras 3's subclasses can change the arithmetic through these.
_ASSIGN_METHODS = ("assign", "assign_add", "assign_sub")


class _Step(threading.local):
    coefficients: dict[Any, dict[str, Any]] | None = None  # Shared by one step's variables.


class _FusedAdam:
    def __init__(self, keras: ModuleType, optimizer_class: Any) -> None:
        self._is_keras3 = keras_modules.is_keras3(keras)
        self._class = optimizer_class
        self._stock_classes = [classes.current(keras)[name] for name in ("adam", "adamw")]
        self._step = _Step()

    def step(self, original: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        # A subclass may change the rate or the betas from one variable to the next.
        shared: dict[Any, Any] | None = {} if type(optimizer) in self._stock_classes else None
        outer, self._step.coefficients = self._step.coefficients, shared
        try:
            return original(optimizer, *args, **kwargs)
        finally:
            self._step.coefficients = outer

    def update_step(
        self,
        original: Callable[..., Any],
        optimizer: Any,
        gradient: Any,
        variable: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        state = self._state(optimizer, gradient, variable)
        if state is not None:
            given_rate = args[0] if args else kwargs.get("learning_rate")
            coefficients = self._coefficients(optimizer, given_rate, state["var"].device)
            if all(value.shape.rank == 0 for value in coefficients.values()):
                handles = {name: slot.handle for name, slot in state.items()}
                apply = getattr(tf.raw_ops, _op_for(optimizer))
                apply(grad=tf.cast(gradient, tf.float32), **handles, **coefficients)
                return None
        return original(optimizer, gradient, variable, *args, **kwargs)

    def update_step_xla(self, optimizer: Any, gradient: Any, variable: Any, key: Any) -> Any:
        """Keras 2 compiles a function for each variable, which could share no coefficients."""
        if devices.type_of(variable.device) == "GPU":
            return optimizer._update_step(gradient, variable)
        base: Any = super(self._class, optimizer)
        return base._update_step_xla(gradient, variable, key)

    def decay(self, original: Callable[..., Any], optimizer: Any, variables: Any) -> Any:
        if optimizer.weight_decay is None or _uses_dtensor(optimizer):
            return original(optimizer, variables)
        rates: dict[Any, Any] = {}

        def decay_one(variable: Any) -> None:
            if optimizer._use_weight_decay(variable):
                place = variable.dtype, variable.device
                if place not in rates:
                    rate = tf.cast(optimizer.learning_rate, variable.dtype)
                    rates[place] = rate * tf.cast(optimizer.weight_decay, variable.dtype)
                variable.assign_sub(variable * rates[place])

        def decay_all(strategy: Any, given: Any) -> None:
            for variable in given:
                strategy.extended.update(self._plain(variable), decay_one, group=False)

        merge_call = tf.__internal__.distribute.interim.maybe_merge_call
        return merge_call(decay_all, optimizer._distribution_strategy, variables)

    def _state(self, optimizer: Any, gradient: Any, variable: Any) -> dict[str, Any] | None:
        """The op's variables by argument name; None where Keras's own update must serve."""
        # Keras 3 treats a sparse gradient's repeated indices in a way of its own.
        if not tf.is_tensor(gradient) or isinstance(gradient, tf.IndexedSlices):
            return None
        overridden = (
            getattr(type(optimizer), name, None) is not getattr(self._class, name, None)
            for name in _ASSIGN_METHODS
        )
        if any(overridden) or _uses_dtensor(optimizer):
            return None
        if self._is_keras3:
            index = optimizer._get_variable_index(variable)
        else:
            index = optimizer._index_dict[optimizer._var_key(variable)]
        slots = {"m": optimizer._momentums, "v": optimizer._velocities}
        if optimizer.amsgrad:
            slots["vhat"] = optimizer._velocity_hats
        state = {name: self._plain(listed[index]) for name, listed in slots.items()}
        state["var"] = self._plain(variable)
        fits = all(
            slot.dtype == tf.float32 and slot.shape.is_compatible_with(gradient.shape)
            for slot in state.values()
        )
        device = devices.type_of(state["var"].device) or "CPU"
        has_kernel = registry.has_kernel(_op_for(optimizer), {"T": tf.float32}, device)
        return state if fits and has_kernel and _on_one_device(state) else None

    def _coefficients(self, optimizer: Any, given_rate: Any, device: str) -> dict[str, Any]:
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

    def _plain(self, variable: Any) -> Any:
        """The tf.Variable inside a variable of Keras 3."""
        is_wrapped = self._is_keras3 and not isinstance(variable, tf.Variable)
        return variable.value if is_wrapped else variable


def _op_for(optimizer: Any) -> str:
    return "ResourceApplyAdamWithAmsgrad" if optimizer.amsgrad else "ResourceApplyAdam"


def _uses_dtensor(optimizer: Any) -> bool:
    return bool(getattr(optimizer, "_mesh", None) or getattr(optimizer, "_run_with_dtensor", None))


def _on_one_device(state: dict[str, Any]) -> bool:
    """One op cannot reach a weight on the CPU and its moments on the GPU."""
    return len({slot.device for slot in state.values()}) == 1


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


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*arguments)
