"""Momentum, RMSprop, Adagrad and Adadelta in one launch for each variable."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import tensorflow as tf

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes import plugin_ops
from tfmetal_compat.fixes.adamw import classes, slots
from tfmetal_compat.fixes.fusion import route as fusion
from tfmetal_compat.graph import devices, functions

if TYPE_CHECKING:
    from keras.optimizers import Optimizer

# Adagrad's op has no epsilon under the root. Up to this share of the sum, that is only rounding.
_NEGLIGIBLE = 1.001e-6


class _Plan(NamedTuple):
    op: str
    slots: dict[str, str]  # The op's argument -> the optimizer's list of variables.
    settings: dict[str, object]


def _sgd(optimizer: Optimizer) -> _Plan | None:
    if not optimizer.momentum:
        return None
    settings = {"momentum": optimizer.momentum, "use_nesterov": bool(optimizer.nesterov)}
    return _Plan("ResourceApplyKerasMomentum", {"accum": "momentums"}, settings)


def _rmsprop(optimizer: Optimizer) -> _Plan:
    lists = {"ms": "_velocities"}
    if optimizer.centered:
        lists["mg"] = "_average_gradients"
    if optimizer.momentum > 0:
        lists["mom"] = "_momentums"
    op = "ResourceApplyCenteredRMSProp" if optimizer.centered else "ResourceApplyRMSProp"
    return _Plan(
        op, lists, {key: getattr(optimizer, key) for key in ("rho", "momentum", "epsilon")}
    )


def _adagrad(optimizer: Optimizer) -> _Plan | None:
    start = optimizer.initial_accumulator_value
    if start <= 0 or optimizer.epsilon > _NEGLIGIBLE * start:
        return None
    return _Plan("ResourceApplyAdagrad", {"accum": "_accumulators"}, {})


def _adadelta(optimizer: Optimizer) -> _Plan:
    lists = {"accum": "_accumulated_grads", "accum_update": "_accumulated_delta_vars"}
    return _Plan(
        "ResourceApplyAdadelta", lists, {"rho": optimizer.rho, "epsilon": optimizer.epsilon}
    )


_PLANNERS = {"sgd": _sgd, "rmsprop": _rmsprop, "adagrad": _adagrad, "adadelta": _adadelta}
_SETTINGS = ("momentum", "rho", "epsilon")


def install(patches: Patches, keras: ModuleType) -> None:
    for name, planner in _PLANNERS.items():
        stock = classes.current(keras)[name]
        patches.wrap(stock, "update_step", partial(_update_step, stock, planner))


def _update_step(
    stock: type,
    planner: Callable[[Optimizer], _Plan | None],
    original: Callable[..., None],
    optimizer: Optimizer,
    gradient: tf.Tensor,
    variable: tf.Variable,
    *rate: tf.Tensor,
    **named: tf.Tensor,
) -> None:
    has_numbers = all(isinstance(getattr(optimizer, name, 0), (int, float)) for name in _SETTINGS)
    plan = planner(optimizer) if has_numbers else None
    state = plan and slots.of(stock, optimizer, gradient, variable, plan.slots)
    if plan is None or not state or not _is_worth_it(plan.op, state["var"]):
        return original(optimizer, gradient, variable, *rate, **named)
    given = rate[0] if rate else named.get("learning_rate", optimizer.learning_rate)
    learning_rate = tf.cast(given, tf.float32)
    if learning_rate.shape.rank != 0:
        return original(optimizer, gradient, variable, *rate, **named)
    grad = slots.dense(gradient, state["var"])
    handles = {name: slot.handle for name, slot in state.items()}
    if "RMSProp" in plan.op and "mom" not in handles:
        handles["mom"] = _scratch_slot(grad, state["var"])
    getattr(tf.raw_ops, plan.op)(**handles, **plan.settings, lr=learning_rate, grad=grad)
    return None


def _is_worth_it(op: str, variable: tf.Variable) -> bool:
    if devices.type_of(variable.device) != "GPU" or devices.scope_is_cpu():
        return False
    # The compiler does better, since it takes several variables in one launch.
    return (tf.executing_eagerly() or not fusion.is_used()) and plugin_ops.is_right(op)


def _scratch_slot(values: tf.Tensor, beside: tf.Variable) -> tf.Tensor:
    """The op wants a slot even without momentum. It multiplies these values by 0."""
    with tf.device(beside.device):
        name = functions.anonymous_name()
        handle = tf.raw_ops.VarHandleOp(dtype=values.dtype, shape=beside.shape, shared_name=name)
        tf.raw_ops.AssignVariableOp(resource=handle, value=values)
    return handle
