"""Writes the graphs and the generated kernels that nvrtc_fused.py runs on a CUDA machine.

tfmetal-compat run --simulate scripts/export_fused.py build/fused.json
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import keras
import tensorflow as tf

from scripts.rewriting import rewritten
from tfmetal_compat._core.files import write_atomically
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.graph.programs import Body
from tfmetal_compat.native import generated

SHAPE = (16_384, 1024)


def with_gradients(layer: keras.Layer) -> object:
    def both(x: tf.Tensor, upstream: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return [y, *tape.gradient(y, [x, *layer.trainable_weights], upstream)]

    layer.build(SHAPE)
    return tf.function(both).get_concrete_function(*[tf.TensorSpec(SHAPE)] * 2), layer


def adamw() -> object:
    weights = keras.applications.ResNet50(weights=None).trainable_weights
    optimizer = keras.optimizers.AdamW(1e-3, weight_decay=1e-2, epsilon=1e-8)
    optimizer.build(weights)

    @tf.function
    def update(*gradients: tf.Tensor) -> None:
        optimizer.apply(list(gradients), weights)

    return update.get_concrete_function(*(tf.TensorSpec(w.shape) for w in weights)), (
        weights,
        optimizer,
    )


def described(concrete: object, weights: list[keras.Variable]) -> dict[str, object]:
    body = Body(rewritten(concrete.name.decode(), concrete.captured_inputs))
    trained = {id(weight.handle): index for index, weight in enumerate(weights)}
    arguments = [
        {"shape": each.shape.as_list()}
        for each in concrete.inputs[: -len(concrete.captured_inputs) or None]
    ]
    for handle in concrete.captured_inputs:
        dtype = tf.as_dtype(handle._handle_data.shape_and_type[0].dtype)
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype).numpy()
        argument = {
            "shape": list(value.shape),
            "dtype": dtype.name,
            "weight": trained.get(id(handle)),
        }
        arguments.append({**argument, "value": value.ravel()[0].item()})
    nodes = []
    for node in body.nodes:
        attrs = {
            name: node.values.get(name) for name in ("kernel", "plan", "constants", "keep_dims")
        }
        dtypes = [slot.dtype.name for slot in node.output_slots()]
        if node.type == "Const":
            attrs["value"] = tf.make_ndarray(node.values["value"]).tolist()
        nodes.append(
            {"name": node.name, "op": node.type, "inputs": node.inputs, "dtypes": dtypes, **attrs}
        )
    return {
        "arguments": dict(zip(body.arguments, arguments)),
        "nodes": nodes,
        "results": body.results,
    }


def main(path: str) -> None:
    sources: dict[str, str] = {}
    patches = Patches()
    patches.wrap(
        generated, "compile_kernels", lambda run, given: sources.update(given) or run(given)
    )
    layers = {
        "layer_norm": keras.layers.LayerNormalization(),
        "gelu": keras.layers.Activation("gelu"),
    }
    graphs = {
        name: described(with_gradients(layer)[0], layer.weights) for name, layer in layers.items()
    }
    update, (weights, _optimizer) = adamw()
    graphs["adamw"] = described(update, weights)
    write_atomically(path, json.dumps({"sources": sources, "graphs": graphs}))


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
