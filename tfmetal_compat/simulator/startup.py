"""Runs as `sitecustomize` in every process on the simulator, and adapts Keras to it.

It must not import tfmetal_compat, which would turn the fixes on.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import platform
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any

_KERAS = ("keras", "tf_keras")
_APPLE_SILICON = {"system": "Darwin", "processor": "arm", "machine": "arm64"}


def _pretend_to_keras(name: str, value: str) -> None:
    """TensorFlow must keep seeing Linux: on Darwin it would only load *.dylib plugins."""
    real = getattr(platform, name)

    @functools.wraps(real)
    def answer() -> str:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return value if caller.partition(".")[0] in _KERAS else real()

    setattr(platform, name, answer)


def _steer_keras3(module: Any) -> None:
    module._is_gpu_available = lambda: False


def _steer_keras2(module: Any) -> None:
    layer = getattr(module, module.__name__.rpartition(".")[2].upper())
    if not hasattr(module, "gru_lstm_utils"):  # Keras 3 has modules of the same names.
        return
    initialize = layer.__init__

    @functools.wraps(initialize)
    def without_cudnn(self: Any, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        self._could_use_gpu_kernel = False

    layer.__init__ = without_cudnn


# The simulator has no CudnnRNN kernels, so LSTM and GRU must take their generic loops.
_STEERING = {
    "keras.src.backend.tensorflow.rnn": _steer_keras3,
    **{
        f"{package}.layers.rnn.{layer}": _steer_keras2
        for package in ("keras", "keras.src", "tf_keras.src")
        for layer in ("lstm", "gru")
    },
}


class _SteeringLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        _STEERING[self.name](module)


class _SteeringFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _STEERING else None
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _SteeringLoader(name, spec.loader.path)
        return spec


def _run_hidden_sitecustomize() -> None:
    """Runs the user's own module of this name, which ours is in front of."""
    here = os.path.dirname(os.path.abspath(__file__))
    folders = [os.path.abspath(entry) for entry in sys.path]
    later = [entry for entry in folders[folders.index(here) :] if entry != here]
    spec = importlib.machinery.PathFinder.find_spec(__name__, later)
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    for _name, _value in _APPLE_SILICON.items():
        _pretend_to_keras(_name, _value)
    sys.meta_path.insert(0, _SteeringFinder())
    _run_hidden_sitecustomize()
