"""Which of the faults that users have reported this device has."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from tfmetal_compat.install import environment

REPORTED = {
    "fused_relu_dropped": "A ReLU after a Dense layer is lost inside a graph",
    "slice_gradient": "The gradient of x[i] reaches every row of a rank-5 tensor",
    "integer_random": "Integer random numbers with bounds raise an error",
    "batch_norm_rank5": "Fused batch normalization refuses rank 5",
    "optimizer_fusion_abort": "The graph pass aborts on an optimizer's update",
    "conv_wide_channels": "A convolution with 65,537 filters mixes up its channels",
    "random_repeat": "Random ops give the same numbers at each call",
    "sort_negative_zero": "Sorting more than 16 values gives -0",
    "matmul_late": "A matrix product goes wrong after some calls",
    "tanh_nan": "Tanh gives NaN for large inputs",
}


class Finding(NamedTuple):
    status: str  # "present", "absent" or "unchecked".
    detail: str = ""


def find_faults(env: Mapping[str, str] | None = None, timeout: float = 20) -> dict[str, Finding]:
    """Tries each on the raw device, in one child. Raises UnavailableError if there is no GPU."""
    environment.tensorflow_folder()
    from tfmetal_compat.parity.ops import selection
    from tfmetal_compat.parity.ops.cases import reported
    from tfmetal_compat.parity.ops.investigation import Investigation
    from tfmetal_compat.parity.ops.runner import Runner

    runner = Runner(os.environ if env is None else env, timeout=timeout)
    with runner.worker:
        device = runner.start()
        jobs = selection.jobs_for((c for c in reported.cases() if c.fault), device, quick=True)
        investigation = Investigation([runner], device)
        investigation.run(jobs)

    found = {}
    for name in REPORTED:
        tried = [f for f in investigation.findings if f.job.case.fault == name]
        own = [f for f in tried if f.blamed == f.job.case.ops]
        if own:
            found[name] = Finding("present", f"{own[0].result.case}: {own[0].result.message}")
        elif tried and all(f.result.status in ("pass", "cpu") for f in tried):
            found[name] = Finding("absent")
        else:
            reasons = [f.result.message for f in tried if f.result.message]
            found[name] = Finding("unchecked", "".join(reasons[:1]) or "another op aborts or hangs")
    return found
