"""Makes both devices draw the same random numbers: a GPU's streams differ from the CPU's."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING

import tensorflow as tf

from tfmetal_compat.graph import devices, replay
from tfmetal_compat.graph.programs import Node

if TYPE_CHECKING:
    from tensorflow.core.framework.function_pb2 import FunctionDef

# The stateless twin of each takes a seed as its second input.
_STATELESS = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomUniformInt": "StatelessRandomUniformInt",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
}


def is_random(op: str) -> bool:
    return any(word in op for word in ("Random", "TruncatedNormal", "Multinomial"))


def draw(node: Node, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    """Runs a random op as it runs in a function after `pin`."""
    with tf.device(devices.CPU):
        if node.type not in _STATELESS:
            # With its own seeds it would share a kernel, and so a stream, with the user's op.
            seeds = {"seed": _seed(node.name)[0]} if "seed" in node.values else {}
            return replay.run_op(node, inputs, {**node.values, **seeds})
        names = [argument.name for argument in node.signature.input_arg]
        arguments = dict(zip(names, inputs), seed=tf.constant(_seed(node.name), tf.int64))
        if "dtype" in node.values:
            arguments["dtype"] = node.values["dtype"]
        return [getattr(tf.raw_ops, _STATELESS[node.type])(**arguments)]


def pin(function: FunctionDef) -> bool:
    """Moves a definition's random ops to the CPU and seeds them. Says whether it has any."""
    nodes = [node for node in function.node_def if is_random(node.op)]
    for node in nodes:
        node.device = devices.CPU
        if node.op not in _STATELESS:
            continue
        seed = function.node_def.add(
            name=f"{node.name}/pinned_seed", op="Const", device=devices.CPU
        )
        seed.attr["dtype"].type = node.attr["Tseed"].type = tf.int64.as_datatype_enum
        seed.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(_seed(node.name), tf.int64))
        node.op = _STATELESS[node.op]
        node.input.insert(1, f"{seed.name}:output:0")
        for name in ("seed", "seed2"):
            node.attr.pop(name, None)
        if "Tout" in node.attr:
            node.attr["dtype"].type = node.attr["Tout"].type
            del node.attr["Tout"]
    return bool(nodes)


def _seed(name: str) -> list[int]:
    return [zlib.crc32(name.encode()), 0]
