"""3-D convolution and pooling, for which the plugin has no kernels.

They run on the GPU as 2-D ops where the on-device test finds that right, and otherwise on the CPU.
"""

from __future__ import annotations

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.fixes.conv3d import route
from tfmetal_compat.fixes.conv3d.route import details
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet


def rules() -> RuleSet:
    from tfmetal_compat.fixes.conv3d import cpu_route, gpu_route
    from tfmetal_compat.graph.registry import has_kernel
    from tfmetal_compat.runtime import streams

    def is_native(op: Op) -> bool:
        return op.on_gpu and has_kernel(op.type, {"T": op.attr("T")})

    def suits_gpu(op: Op) -> bool:
        dtype = op.attr("T")
        return (
            op.on_gpu
            and not route.cpu_is_asked_for()
            and not streams.are_shared()  # The route may need loops.
            and not is_native(op)
            and dtype.name in route.DTYPES
            and has_kernel(gpu_route.ENGINES[op.type], {"T": dtype, "Tparams": dtype})
            and cpu_route.is_well_formed(op.attrs())
            and gpu_route.fits(op)
            and route.is_proven(op.type, dtype.name)
        )

    def needs_cpu_route(op: Op) -> bool:
        return cpu_route.is_refused(op) and not is_native(op)

    return [
        Rule(tuple(gpu_route.ENGINES), gpu_route.lower, when=suits_gpu, static_shapes=True),
        Rule(cpu_route.OPS, cpu_route.lower, when=needs_cpu_route, on_cpu=True),
    ]


HOOKS = Hooks(rules=rules, details=details)
