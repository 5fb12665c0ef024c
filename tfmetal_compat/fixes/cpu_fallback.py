"""Routes around the culprits that `parity-check --fix` recorded for this device."""

from __future__ import annotations

import re
import sys
from types import ModuleType

import tensorflow as tf

from tfmetal_compat._core import notices, settings
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes import culprit_record, variable_ops
from tfmetal_compat.fixes.activations import rules as activations
from tfmetal_compat.fixes.base import Details, Hooks
from tfmetal_compat.graph import devices, registry
from tfmetal_compat.install import keras_modules
from tfmetal_compat.lowering import cpu
from tfmetal_compat.runtime import plugin_pass
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

# A graph pass may swallow these into the op before, wherever they are placed.
_SWALLOWED = ("BiasAdd", "Relu", "Relu6", "LeakyRelu", "Elu")
# Constant folding turns a division by a constant into a product.
_MADE_FROM = {"Mul": ("Div", "RealDiv")}
# TensorFlow's arithmetic pass makes these out of other ops, after the rules have had their turn.
_MADE_BY_ARITHMETIC_PASS = frozenset(
    """Add AddN AddV2 Expm1 Log1p LogSoftmax Mul Neg Reciprocal Rsqrt Sqrt Square
    SquaredDifference Sub""".split()  # noqa: SIM905
)
# The variables of TensorFlow 1 are out of the rules' reach.
_ON_REFERENCES = re.compile("Apply|ScatterNd(Add|Sub|Min|Max|Update)")
_LAPSED = "the record lapsed when TensorFlow or the plugin changed; run `parity-check --fix` again"


def details() -> Details:
    routed = _routed()
    if routed:
        return {"culprits": [{"ops": list(entry.ops), "route": entry.route} for entry in routed]}
    return {"active": False, "state": f"off: {_LAPSED if _has_lapsed() else 'nothing is recorded'}"}


def rules() -> RuleSet:
    if _has_lapsed():
        notices.warn(f"cpu-fallback is off: {_LAPSED}.")
    routed = _routed()
    to_cpu = [op for entry in routed if entry.route != "unfuse" for op in entry.ops]
    to_cpu += [source for op in to_cpu for source in _MADE_FROM.get(op, ())]
    to_kernel = {entry.ops[0] for entry in routed if entry.route == "reroute"}
    before_last = {entry.ops[-2] for entry in routed if entry.route == "unfuse" and entry.ops[1:]}
    return [
        Rule(to_kernel, activations.run_kernel, when=activations.kernel_serves),
        *filter(None, map(_rule_for_cpu, dict.fromkeys(to_cpu))),
        Rule(before_last, _end_fusion, eager=False),
    ]


def patch_tensorflow(patches: Patches) -> None:
    if _MADE_BY_ARITHMETIC_PASS.isdisjoint(_single_ops()):
        return
    optimizer, option = tf.config.optimizer, "arithmetic_optimization"
    before = optimizer.get_experimental_options().get(option, True)
    optimizer.set_experimental_options({option: False})
    patches.on_undo(lambda: optimizer.set_experimental_options({option: before}))


def patch_keras(patches: Patches, keras: ModuleType) -> None:
    """The CudnnRNN ops have no CPU kernel, so LSTM and GRU take their plain loops."""
    if not any(op.startswith("CudnnRNN") for op in _single_ops()):
        return
    if keras_modules.is_keras3(keras):
        backend = sys.modules["keras.src.backend.tensorflow.rnn"]
        patches.set(backend, "_is_gpu_available", lambda: False)
        return
    never = property(lambda layer: False, lambda layer, value: None)
    for layer in (keras.layers.LSTM, keras.layers.GRU):
        patches.set(layer, "_could_use_gpu_kernel", never)


def _routed() -> list[culprit_record.Entry]:
    return [entry for entry in culprit_record.load() if entry.route != "import"]


def _single_ops() -> set[str]:
    return {op for entry in _routed() if entry.route != "unfuse" for op in entry.ops}


def _has_lapsed() -> bool:
    found = culprit_record.records()
    if any(each.applies for each in found):
        return False
    faults = settings.simulated_faults()
    return any(each.identity.get("simulated_faults") == faults for each in found)


def _rule_for_cpu(op_type: str) -> Rule | None:
    if op_type == "AssignVariableOp":  # Nothing else can fill a variable, so variables move.
        return Rule(["VarHandleOp"], cpu.rerun_on_cpu, graph=False)
    if op_type == "ParallelConcat":
        return Rule([op_type], lambda op, *values: tf.concat(values, 0))
    if op_type in variable_ops.ON_VARIABLES:
        return Rule([op_type], variable_ops.through_cpu, when=_cpu_can)
    if _ON_REFERENCES.match(op_type):
        return None
    return Rule([op_type], _on_cpu if op_type in _SWALLOWED else cpu.rerun_on_cpu, when=_cpu_can)


def _cpu_can(op: Op) -> bool:
    return op.has_kernel("CPU")


def _on_cpu(op: Op, first: tf.Tensor, *rest: tf.Tensor) -> list[tf.Tensor]:
    with tf.device(devices.CPU):
        return cpu.rerun_on_cpu(op, _barrier(first), *rest)


def _end_fusion(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    outputs = op.rerun(*inputs)
    return [*map(_barrier, outputs[:1]), *outputs[1:]]


def _barrier(value: tf.Tensor) -> tf.Tensor:
    """Grappler removes an Identity before the plugin's pass looks, but not a Snapshot."""
    may_be_fused = not (plugin_pass.is_off() or tf.executing_eagerly()) and value.dtype.is_floating
    if not may_be_fused:
        return value
    has_snapshot = registry.has_kernel("Snapshot", {"T": value.dtype})
    return tf.raw_ops.Snapshot(input=value) if has_snapshot else tf.maximum(value, value)


HOOKS = Hooks(
    rules=rules, patch_tensorflow=patch_tensorflow, patch_keras=patch_keras, details=details
)
