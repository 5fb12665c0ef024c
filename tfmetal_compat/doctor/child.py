"""What the doctor runs in child processes. Each function imports its framework itself."""

from __future__ import annotations

from typing import NamedTuple

from tfmetal_compat.fixes import device_tests, shim

_MATRIX = [[1.0, -2.0], [3.0, 4.0]]
_SQUARED = [[-5.0, -10.0], [15.0, 10.0]]
_RECTIFIED = [[0.0, 0.0], [16.0, 11.0]]  # relu(_SQUARED + 1)


class Sighting(NamedTuple):
    device: str | None  # The GPU on which an op ran and was right.
    problem: str = ""


def import_tensorflow() -> str:
    import tensorflow as tf

    return str(tf.__version__)


def list_gpus() -> list[str]:
    import tensorflow as tf

    return [gpu.name for gpu in tf.config.list_physical_devices("GPU")]


def tensorflow() -> Sighting:
    import tensorflow as tf

    tf.config.set_soft_device_placement(False)  # Or the CPU would quietly step in.
    with tf.device("/GPU:0"):
        matrix = tf.constant(_MATRIX)
        product = tf.matmul(matrix, matrix)
    gpu = tf.config.list_physical_devices("GPU")[0]
    name = tf.config.experimental.get_device_details(gpu).get("device_name") or "GPU:0"
    return _sighting(name, product.numpy().tolist())


def status() -> shim.Status:
    import_tensorflow()
    return shim.status()


def forget_verdicts() -> None:
    device_tests.forget()


def status_after_a_dense_layer() -> tuple[shim.Status, bool]:
    """`status()` once the fixes have had to choose their routes, and whether the ReLU held."""
    import tensorflow as tf

    dense = tf.function(lambda x, bias: tf.nn.relu(tf.nn.bias_add(tf.matmul(x, x), bias)))
    result = dense(tf.constant(_MATRIX), tf.constant([1.0, 1.0])).numpy()
    tf.function(lambda x: tf.tanh(x * x + x))(tf.constant(_MATRIX))
    return shim.status(), bool(abs(result - _RECTIFIED).max() < 0.5)


def pytorch() -> Sighting:
    import torch

    mps = getattr(torch.backends, "mps", None)  # It came with PyTorch 1.12.
    if mps and mps.is_built():
        device = "mps"  # If it is not available, PyTorch's own error below says why.
    elif torch.cuda.is_available():
        device = "cuda"
    else:
        return Sighting(None, f"torch {torch.__version__} was built without Metal (MPS).")
    matrix = torch.tensor(_MATRIX, device=device)
    return _sighting(device, (matrix @ matrix).tolist())


def jax() -> Sighting:
    import jax

    device = jax.devices()[0]
    if device.platform == "cpu":
        return Sighting(None, f"jax {jax.__version__} lists only the CPU.")
    matrix = jax.numpy.array(_MATRIX)
    return _sighting(device.platform, (matrix @ matrix).tolist())


def _sighting(device: str, product: list[list[float]]) -> Sighting:
    pairs = [pair for rows in zip(product, _SQUARED) for pair in zip(*rows)]
    if all(abs(got - right) <= 1e-4 * abs(right) for got, right in pairs):
        return Sighting(device)
    return Sighting(None, f"a matrix product gave {product}, not {_SQUARED}.")
