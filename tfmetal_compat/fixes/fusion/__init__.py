"""Compiles a function's small ops into few Metal kernels, as XLA does on other devices."""

from __future__ import annotations

from collections.abc import Mapping

from tfmetal_compat._core import notices
from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.fixes.fusion import route
from tfmetal_compat.fusion import compiler
from tfmetal_compat.native import generated
from tfmetal_compat.runtime import plugin_pass
from tfmetal_compat.runtime.function_view import FunctionView

# Whoever skips the fix `activations` wants these as the plugin fuses them, for old weights.
_PLUGINS_OWN = ("BiasAdd", "Relu", "Relu6", "Elu", "LeakyRelu")


def fuse(view: FunctionView) -> int:
    left_out = () if plugin_pass.is_off() else _PLUGINS_OWN
    return 0 if route.is_ruled_out() else compiler.fuse(view, _compile, left_out)


def _compile(kernels: Mapping[str, str]) -> list[str]:
    problems = generated.compile_kernels(kernels) if route.is_used() else {}
    for problem in filter(None, problems.values()):
        message = f"some ops stay unfused, because their kernel did not compile ({problem})."
        notices.warn(message, topic="unfused")
    return [name for name, problem in problems.items() if not problem]


HOOKS = Hooks(graph_pass=fuse, patch_tensorflow=route.turn_on, details=route.details)
