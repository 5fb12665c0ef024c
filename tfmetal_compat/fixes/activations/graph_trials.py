"""Graphs that the plugin would fuse, rewritten as a user's are. This runs in the ladder's child."""

from __future__ import annotations

import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.fixes import shim
from tfmetal_compat.fixes.activations import ladder
from tfmetal_compat.fixes.activations.choice import FUSED_ACTIVATIONS, KERNELS, STOCK, Choice
from tfmetal_compat.fixes.activations.op_trials import agrees, on_cpu, stock
from tfmetal_compat.graph import recording
from tfmetal_compat.graph.registry import has_kernel
from tfmetal_compat.native import library, sources


class Layer(NamedTuple):
    """A contraction and its bias."""

    op: str
    input_shape: Sequence[int]
    kernel_shape: Sequence[int]
    options: dict[str, Any] = {}  # noqa: RUF012
    data_format: str = "NHWC"

    def operands(self, dtype: str, seed: int) -> list[Any]:
        """Small integers, so that sums are the same in any order."""
        draw = partial(np.random.default_rng(seed).integers, -2, 3)
        shapes = (self.input_shape, self.kernel_shape, self.kernel_shape[-1:])
        return [on_cpu(draw(shape), dtype) for shape in shapes]

    def apply(self, x: Any, kernel: Any, bias: Any) -> Any:
        if self.op != "Conv2D":
            return tf.nn.bias_add(tf.matmul(x, kernel), bias)
        options = {"strides": 1, "padding": "SAME", "data_format": self.data_format, **self.options}
        return tf.nn.bias_add(tf.nn.conv2d(x, kernel, **options), bias, self.data_format)

    def on_cpu(self, x: Any, kernel: Any, bias: Any) -> Any:
        x, kernel, bias = (on_cpu(tensor, "float32") for tensor in (x, kernel, bias))
        with tf.device("CPU:0"):
            if self.data_format == "NHWC":
                return self.apply(x, kernel, bias)
            last = self._replace(data_format="NHWC").apply(
                tf.transpose(x, [0, 2, 3, 1]), kernel, bias
            )
            return tf.transpose(last, [0, 3, 1, 2])


Chain = tuple[Layer, str]  # With the activation that follows.

_LAYERS = (
    Layer("MatMul", (8, 12), (12, 16)),
    Layer("BatchMatMulV2", (2, 5, 12), (2, 12, 7)),
    Layer("Conv2D", (2, 6, 6, 3), (3, 3, 3, 8)),
    Layer("Conv2D", (2, 3, 6, 6), (3, 3, 3, 8), data_format="NCHW"),
)
_CONVOLUTIONS = (
    Layer("Conv2D", (1, 1, 1, 1), (1, 1, 1, 64)),
    Layer("Conv2D", (1, 1, 50, 8), (1, 5, 8, 16)),
    Layer("Conv2D", (32, 28, 28, 1), (3, 3, 1, 32), {"padding": "VALID"}),
    Layer("Conv2D", (2, 224, 224, 3), (7, 7, 3, 64), {"strides": 2}),
    Layer("Conv2D", (8, 32, 32, 64), (3, 3, 64, 64)),
    Layer("Conv2D", (4, 7, 7, 512), (1, 1, 512, 1024)),
    Layer("Conv2D", (3, 17, 13, 5), (2, 4, 5, 7), {"strides": [2, 1], "padding": "VALID"}),
    Layer("Conv2D", (2, 16, 16, 8), (3, 3, 8, 8), {"dilations": 2}),
    Layer("Conv2D", (2, 9, 9, 8), (3, 3, 4, 6)),  # Two groups.
    Layer("Conv2D", (2, 9, 9, 4), (3, 3, 4, 1), {"padding": [[0, 0], [2, 0], [0, 1], [0, 0]]}),
)
# Relative and absolute. The first only has to tell an activation from none, or from another.
_LOOSE, _TIGHT = (0.1, 0.03), (1e-4, 1e-3)
TIMED_STEPS = 20


def start(built: Path | None) -> None:
    library.use_build(built)
    if not tf.config.list_logical_devices("GPU"):
        raise UnavailableError("a child process sees no GPU")


def wrong_chains(choice: Choice, contractions: Sequence[str], dtype: str) -> list[str]:
    layers = _device_layers(contractions, dtype)
    chains = [(layer, activation) for layer in layers for activation in FUSED_ACTIVATIONS]
    chains += [(layer, activation) for layer in layers[:1] for activation in ("Tanh", "Sigmoid")]
    _follow(choice)
    lost, run = _run(chains, dtype, _LOOSE)
    wrong = [f"{activation} after {layer.op} ({dtype})" for layer, activation in lost]
    # A pass means nothing if the work fell back to the CPU, or the rewrite was given up.
    strays = [op for op in run.ops_on("CPU") if "MatMul" in op or "Conv2D" in op]
    if strays or (chains and not run.ops_on("GPU")):
        wrong.append(f"placing the layers on the GPU ({dtype})")
    ours = [node for node in run.nodes if node.op.startswith(sources.OP_PREFIX)]
    if choice.route == KERNELS and len(ours) < len(layers) * len(FUSED_ACTIVATIONS):
        wrong.append(f"placing our kernels ({dtype})")
    return wrong


def runs_eagerly(contraction: str, dtype: str) -> bool:
    with tf.device("GPU:0"):
        for layer in _device_layers([contraction], dtype):
            layer.apply(*layer.operands(dtype, 0)).numpy()
    return True


def right_fusions() -> list[str]:
    """The activations that survive being fused with a convolution, whatever its shape."""
    candidates = [activation for activation in FUSED_ACTIVATIONS if has_kernel(activation, {})]
    _follow(Choice(STOCK, kept_fusions=candidates))
    chains = [(layer, activation) for layer in _CONVOLUTIONS for activation in candidates]
    lost = {activation for _, activation in _run(chains, "float32", _TIGHT)[0]}
    return [activation for activation in candidates if activation not in lost]


def training_step_seconds(choice: Choice) -> float:
    """The best time of a small convolutional network's forward and backward pass."""
    convolution = Layer("Conv2D", (32, 32, 32, 32), (3, 3, 32, 32))
    dense = Layer("MatMul", (1024, 1024), (1024, 1024))
    layers = (convolution, convolution, dense, dense)
    with tf.device("GPU:0"):
        operands = [[t / 16 for t in layer.operands("float32", 0)] for layer in layers]

    @tf.function(autograph=False)
    def step(operands: list[list[Any]]) -> Any:
        x, weights = operands[0][0], [parts[1:] for parts in operands]
        for layer, parts in zip(layers, weights):
            x = tf.nn.relu(layer.apply(tf.reshape(x, layer.input_shape), *parts))
        return tf.add_n([tf.reduce_sum(g) for g in tf.gradients(x, tf.nest.flatten(weights))])

    _follow(choice)
    return min(timeit.repeat(lambda: step(operands).numpy(), number=1, repeat=TIMED_STEPS))


def _follow(choice: Choice) -> None:
    ladder.impose(choice)
    shim.enable(only=["activations", "xla"])


def _device_layers(contractions: Sequence[str], dtype: str) -> list[Layer]:
    """Only what runs on the GPU can be fused there."""
    ops = [op for op in contractions if has_kernel(op, {"T": dtype})]
    return [layer for layer in _LAYERS if layer.op in ops]


def _run(
    chains: Sequence[Chain], dtype: str, tolerance: tuple[float, float]
) -> tuple[list[Chain], recording.Execution]:
    """Runs the chains as one graph. Gives the wrong ones, and what ran where."""
    # Each chain has its own arguments, or Grappler would fold or merge them before any fusion.
    operands = [layer.operands(dtype, seed) for seed, (layer, _) in enumerate(chains)]

    @tf.function(autograph=False)
    def graph(operands: list[list[Any]]) -> list[Any]:
        return [stock(op, layer.apply(*parts)) for (layer, op), parts in zip(chains, operands)]

    def eagerly(device: str, layer: Callable[..., Any], op: str, parts: list[Any]) -> Any:
        with tf.device(device):
            return stock(op, layer(*parts))

    with recording.record() as run, tf.device("GPU:0"):
        results = graph(operands)
    wrong = [
        (layer, op)
        for (layer, op), parts, got in zip(chains, operands, results)
        if not agrees(got, eagerly("CPU:0", layer.on_cpu, op, parts), *tolerance)
        # An op that is just as wrong unfused is the parity check's business: no route cures it.
        and not agrees(got, eagerly("GPU:0", layer.apply, op, parts), *tolerance)
    ]
    return wrong, run
