"""Runs as `sitecustomize` in every process on the simulator: Keras sees a Mac there.

It must not import tfmetal_compat, which would turn the fixes on.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import platform
import sys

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
    _run_hidden_sitecustomize()
