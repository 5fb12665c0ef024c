"""3-D convolution and pooling, for which the plugin has no kernels.

They run on the GPU as 2-D ops where the on-device test finds that right, and otherwise on the CPU.
"""

from __future__ import annotations

from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.fixes.conv3d import cpu_route, gpu_route, route
from tfmetal_compat.graph import registry
from tfmetal_compat.runtime import streams
from tfmetal_compat.runtime.rules import Decline, Op, Rule, RuleSet


def rules() -> RuleSet:
    return [
        Rule(tuple(gpu_route.ENGINES), gpu_route.lower, when=_suits_gpu, static_shapes=True),
        Rule(cpu_route.OPS, cpu_route.lower, when=_needs_cpu_route, on_cpu=True),
    ]


def _is_native(op: Op) -> bool:
    return op.on_gpu and registry.has_kernel(op.type, {"T": op.attr("T")})


def _suits_gpu(op: Op) -> bool | Decline:
    dtype, engine = op.attr("T").name, gpu_route.ENGINES[op.type]
    if not op.on_gpu or _is_native(op) or not cpu_route.is_well_formed(op.attrs()):
        return False
    if route.cpu_is_asked_for():
        return Decline(f"{route.SETTING}=cpu")
    if streams.are_shared():
        return Decline("the GPU route needs loops, and the fix control-flow is off")
    if dtype not in route.DTYPES or not registry.has_kernel(engine, {"T": dtype, "Tparams": dtype}):
        return Decline(f"the GPU has no {dtype} kernel for {engine}")
    if not gpu_route.fits(op):
        return Decline("it is grouped, empty or too large for the GPU route")
    return route.is_proven(op.type, dtype) or Decline("the GPU route failed its device test")


def _needs_cpu_route(op: Op) -> bool:
    return cpu_route.is_refused(op) and not _is_native(op)


HOOKS = Hooks(rules=rules, details=route.details)
