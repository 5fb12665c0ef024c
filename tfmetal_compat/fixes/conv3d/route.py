"""Chooses between the GPU and the CPU route. Nothing here loads TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from tfmetal_compat._core import notices, settings
from tfmetal_compat.fixes.base import Details
from tfmetal_compat.fixes.device_tests import DeviceTest, Verdict

SETTING = "TFMETAL_COMPAT_CONV3D"
DTYPES = ("float32", "float16", "bfloat16")
_OPS_IN_FORMAT_1 = (
    *("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
    *("MaxPool3D", "MaxPool3DGrad", "AvgPool3D", "AvgPool3DGrad"),
)


def cpu_is_asked_for() -> bool:
    return settings.choice(SETTING, ("auto", "gpu", "cpu")) == "cpu"


@cache
def test(dtype: str) -> DeviceTest:
    notice = f"testing {dtype} 3-D convolution and pooling on the GPU, once."
    checks = f"{__package__}.checks:checks"
    return DeviceTest(f"conv3d-{dtype}", checks, (dtype,), notice, _from_format_1)


def is_proven(op_type: str, dtype: str) -> bool:
    """Whether the GPU route gives the CPU's results here. The first call may run the test."""
    verdict = test(dtype).verdict()
    if not verdict.passed(op_type):
        notices.warn(f"3-D ops stay on the CPU: {_findings(verdict, dtype)}.")
    return verdict.passed(op_type)


def details() -> Details:
    if cpu_is_asked_for():
        return {"route": "cpu", "route_reason": f"{SETTING}=cpu"}
    verdicts = {dtype: test(dtype).known() for dtype in DTYPES}
    tested = {dtype: verdict for dtype, verdict in verdicts.items() if verdict is not None}
    if not tested:
        return {"route": "untested", "route_reason": "the GPU is tested at the first 3-D op"}
    routes = {_route(verdict) for verdict in tested.values()}
    return {
        "route": routes.pop() if len(routes) == 1 else "mixed",
        "route_reason": "; ".join(_findings(verdict, dtype) for dtype, verdict in tested.items()),
    }


def _route(verdict: Verdict) -> str:
    return "cpu" if not verdict.right else "mixed" if verdict.wrong else "gpu"


def _findings(verdict: Verdict, dtype: str) -> str:
    if verdict.failure:
        return f"the {dtype} test on the GPU failed ({verdict.failure})"
    faults = ", ".join(how if op in how else f"{op}: {how}" for op, how in verdict.wrong.items())
    return f"in the {dtype} test on the GPU, {faults or 'every op matched the CPU'}"


def _from_format_1(stored: Mapping[str, object]) -> Verdict | None:
    wrong = stored.get("wrong")
    if not isinstance(wrong, dict) or stored.get("failure") != "":
        return None
    return Verdict([op for op in _OPS_IN_FORMAT_1 if op not in wrong], wrong)
