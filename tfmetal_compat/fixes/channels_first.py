"""1-D and 2-D image ops that end up on the CPU in a form that only a GPU takes.

With a GPU listed, Keras emits channels-first ops (1-D ones run as 2-D). The CPU's kernels refuse
that layout, and dilation in a convolution's gradients.
"""

from __future__ import annotations

import tensorflow as tf

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.lowering import cpu_ops, layouts
from tfmetal_compat.runtime.arguments import is_dilated, mentions
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet

_IMAGE_OPS = [op for op in layouts.ROLES if "3D" not in op]
_CONV_GRADIENTS = ("Conv2DBackpropInput", "Conv2DBackpropFilter")


def rules() -> RuleSet:
    return [
        Rule(
            _CONV_GRADIENTS,
            _as_the_cpu_can,
            when=lambda op: max(op.attr("dilations")) > 1 and _may_run_on_cpu(op),
            eager_filter=is_dilated,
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


def _as_the_cpu_can(op: Op, *inputs: tf.Tensor) -> tf.Tensor:
    return cpu_ops.run(op.type, op.attrs(), *inputs)


HOOKS = Hooks(rules=rules)
