"""Compiles generated kernels on the GPU, each once in a process."""

from __future__ import annotations

import threading
from collections.abc import Mapping

import tensorflow as tf

from tfmetal_compat.errors import one_line
from tfmetal_compat.graph import devices, functions
from tfmetal_compat.native import library, sources

_lock = threading.Lock()
_problems: dict[str, str] = {}  # By kernel; empty for one that is ready.


def compile_kernels(kernels: Mapping[str, str]) -> dict[str, str]:
    """Takes sources by name. Gives, by name, why a kernel did not compile, or an empty text."""
    with _lock:
        new = {name: source for name, source in kernels.items() if name not in _problems}
        # One library is far cheaper than many, but one bad kernel must not cost the others.
        if new and _compile(new) and len(new) > 1:
            for name, source in new.items():
                _compile({name: source})
        return {name: _problems[name] for name in kernels}


def _compile(kernels: Mapping[str, str]) -> str:
    text = "\n".join([sources.shader_text("generated.h"), *kernels.values()])
    try:
        with tf.init_scope(), functions.unobserved(), tf.device(devices.GPU):
            library.call("Compile", source=text, kernels=" ".join(kernels))
        problem = ""
    except tf.errors.OpError as error:
        problem = one_line(error.message)
    _problems.update(dict.fromkeys(kernels, problem))
    return problem
