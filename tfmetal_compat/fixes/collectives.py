"""Communication between workers, which TensorFlow places on the GPU, where it throws.

Each collective op runs on the worker's CPU instead. Variables and arithmetic stay on the GPU.
"""

from __future__ import annotations

import os

import tensorflow as tf

from tfmetal_compat.fixes.base import Details, Hooks
from tfmetal_compat.lowering.cpu import rerun_on_cpu
from tfmetal_compat.runtime import rule_book
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_OPS = (
    "CollectiveAllToAllV2",
    "CollectiveBcastRecv",
    "CollectiveBcastRecvV2",
    "CollectiveBcastSend",
    "CollectiveBcastSendV2",
    "CollectiveGather",
    "CollectiveGatherV2",
    "CollectiveReduce",
    "CollectiveReduceV2",
)


def rules() -> RuleSet:
    return [Rule(_OPS, _on_host, when=_is_sole_gpu)]


def details() -> Details:
    if os.environ.get("TF_CONFIG") or rule_book.fired["collectives"]:
        return {}
    return {"active": False, "state": "waiting for a cluster"}


def _is_sole_gpu(op: Op) -> bool:
    """One CPU cannot stand in for two members of a group."""
    gpus = tf.config.get_visible_devices("GPU")  # The logical ones include other workers'.
    return len(gpus) == 1 and len(tf.config.get_logical_device_configuration(gpus[0]) or ()) <= 1


def _on_host(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    # The last inputs are ordering tokens: variables that would tie the op to the GPU. The order
    # that they ask for is in the graph's control edges already.
    data = [tensor for tensor in inputs if tensor.dtype != tf.resource]
    return rerun_on_cpu(op, *data, communication_hint="ring")


HOOKS = Hooks(rules=rules, details=details)
