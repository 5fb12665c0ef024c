"""Chooses between the GPU and the CPU route. Nothing here loads TensorFlow."""

from __future__ import annotations

from typing import Any

from tfmetal_compat._core import notices, settings
from tfmetal_compat.fixes import device_tests

SETTING = "TFMETAL_COMPAT_CONV3D"
DTYPES = ("float32", "float16", "bfloat16")
_TIMEOUT_SECONDS = 180


def cpu_is_asked_for() -> bool:
    return settings.choice(SETTING, ("auto", "gpu", "cpu")) == "cpu"


def is_proven(op_type: str, dtype: str) -> bool:
    """Whether the GPU route gives the CPU's results here. The first call may run the test."""

    def decide(trial: device_tests.Trial) -> device_tests.Verdict:
        outcome = trial(f"{__package__}.trial:wrong_ops", dtype, timeout=_TIMEOUT_SECONDS)
        return {"wrong": outcome.value or {}, "failure": outcome.message[:300]}

    notice = f"testing {dtype} 3-D convolution and pooling on the GPU, once."
    verdict = device_tests.verdict(f"conv3d-{dtype}", decide, notice, _is_valid)
    if verdict is None:
        return False
    proven = not verdict["failure"] and op_type not in verdict["wrong"]
    if not proven:
        notices.warn(f"3-D ops stay on the CPU: {_findings(verdict, dtype)}.")
    return proven


def details() -> dict[str, Any]:
    if cpu_is_asked_for():
        return {"route": "cpu", "route_reason": f"{SETTING}=cpu"}
    verdicts = {dtype: device_tests.known(f"conv3d-{dtype}", _is_valid) for dtype in DTYPES}
    tested = {dtype: verdict for dtype, verdict in verdicts.items() if verdict is not None}
    if not tested:
        return {"route": "untested", "route_reason": "the GPU is tested at the first 3-D op"}
    routes = {_route(verdict) for verdict in tested.values()}
    return {
        "route": routes.pop() if len(routes) == 1 else "mixed",
        "route_reason": "; ".join(_findings(verdict, dtype) for dtype, verdict in tested.items()),
    }


def _route(verdict: device_tests.Verdict) -> str:
    return "cpu" if verdict["failure"] else "mixed" if verdict["wrong"] else "gpu"


def _findings(verdict: device_tests.Verdict, dtype: str) -> str:
    if verdict["failure"]:
        return f"the {dtype} test on the GPU failed ({verdict['failure']})"
    faults = ", ".join(f"{op} {how}" for op, how in verdict["wrong"].items())
    return f"in the {dtype} test on the GPU, {faults or 'every op matched the CPU'}"


def _is_valid(verdict: device_tests.Verdict) -> bool:
    return isinstance(verdict.get("wrong"), dict) and isinstance(verdict.get("failure"), str)
