"""1-D and 2-D image ops that end up on the CPU in a form that only a GPU takes.

With a GPU listed, Keras emits channels-first ops (1-D ones run as 2-D). The CPU's kernels refuse
that layout, and dilation in a convolution's gradients.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.fixes.conv3d.convolvers import Dilated
from tfmetal_compat.fixes.conv3d.geometry import Window, listed_sizes
from tfmetal_compat.lowering import layouts
from tfmetal_compat.runtime.arguments import attribute, mentions
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_IMAGE_OPS = [op for op in layouts.ROLES if "3D" not in op]
_CONV_GRADIENTS = ("Conv2DBackpropInput", "Conv2DBackpropFilter")


def rules() -> RuleSet:
    return [
        Rule(
            _CONV_GRADIENTS,
            lambda op, *inputs: layouts.lower(op, *inputs, run=_dilated_gradient),
            when=lambda op: _is_dilated(op) and _may_run_on_cpu(op),
            eager_filter=_may_be_dilated,
            on_cpu=True,
        ),
        Rule(
            _IMAGE_OPS,
            layouts.lower,
            when=lambda op: layouts.is_channels_first(op) and _may_run_on_cpu(op),
            eager_filter=mentions("NCHW"),
            on_cpu=True,
        ),
    ]


def _may_run_on_cpu(op: Op) -> bool:
    return not (op.on_gpu and op.has_kernel("GPU"))


def _may_be_dilated(arguments: Sequence[Any]) -> bool:
    return max(attribute(arguments, "dilations") or [1]) > 1


def _is_dilated(op: Op) -> bool:
    return max(op.attr("dilations")) > 1 and op.attr("padding") != "EXPLICIT"


def _dilated_gradient(op_type: str, attrs: dict[str, Any], left: Any, right: Any, grad: Any) -> Any:
    convolver, unknown = Dilated(Window.of(attrs)), [None] * 4
    if op_type == "Conv2DBackpropInput":
        return convolver.input_gradient(listed_sizes(left, unknown), right, grad)
    return convolver.filter_gradient(left, listed_sizes(right, unknown), grad)


HOOKS = Hooks(rules=rules)
