"""The shaders' speed at 2^27 elements on an NVIDIA GPU, against a device copy and PyTorch.

    python scripts/nvrtc_speed.py

Exits with 1 if a target is missed.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from nvrtc_proxy import ACTIVATIONS, ALPHA, DTYPES, GRADIENTS, Kernels, describe, verdict
from torch.nn import functional

ROWS, CHANNELS = 1 << 17, 1 << 10
ROUNDS, LAUNCHES = 9, 8

aten = torch.ops.aten
PYTORCH: dict[str, Callable[..., Any]] = {
    "Relu": torch.relu,
    "Relu6": functional.relu6,
    "LeakyRelu": partial(functional.leaky_relu, negative_slope=ALPHA),
    "Elu": functional.elu,
    "Selu": functional.selu,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    "Erf": torch.erf,
    "ReluGrad": lambda dy, x: aten.threshold_backward(dy, x, 0),
    "Relu6Grad": lambda dy, x: aten.hardtanh_backward(dy, x, 0, 6),
    "LeakyReluGrad": lambda dy, x: aten.leaky_relu_backward(dy, x, ALPHA, False),
    "EluGrad": lambda dy, y: aten.elu_backward(dy, 1, 1, 1, True, y),
    "SeluGrad": lambda dy, y: aten.elu_backward(dy, 1.6732632, 1.050701, 1, True, y),
    "SoftplusGrad": lambda dy, x: aten.softplus_backward(dy, x, 1, 20),
    "SoftsignGrad": lambda dy, x: dy / (1 + x.abs()).square(),
    "TanhGrad": lambda y, dy: aten.tanh_backward(dy, y),
    "SigmoidGrad": lambda y, dy: aten.sigmoid_backward(dy, y),
}
# PyTorch needs several kernels for these, so they would flatter the mean and are left out of it.
COMPOSITE = ("Softsign", "SoftsignGrad")


class Speed(NamedTuple):
    of_copy: float  # Our bandwidth over a device copy's.
    of_pytorch: float  # PyTorch's time over ours.


def median_times(*jobs: Callable[[], Any]) -> list[float]:
    """In milliseconds. The jobs take turns, so that a drifting clock treats them alike."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(ROUNDS):
        for job, samples in zip(jobs, times):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            job()  # Warms up, and keeps the GPU busy while the rest is queued.
            start.record()
            for _ in range(LAUNCHES):
                job()
            end.record()
            end.synchronize()
            samples.append(start.elapsed_time(end) / LAUNCHES)
    return [statistics.median(samples) for samples in times]


def measure(kernels: Kernels, dtype: torch.dtype) -> dict[str, Speed]:
    x, dy, out = (torch.randn(ROWS, CHANNELS, device="cuda", dtype=dtype) for _ in range(3))
    bias = torch.randn(CHANNELS, device="cuda", dtype=dtype)

    def compare(op: str, inputs: tuple[Any, ...], theirs: Callable[..., Any]) -> Speed:
        ours, pytorch, copy = median_times(
            partial(kernels, op, *inputs, out=out), partial(theirs, *inputs), partial(out.copy_, x)
        )
        tensors_moved = 3 if op in GRADIENTS else 2
        return Speed(copy / ours * tensors_moved / 2, pytorch / ours)

    speeds = {op: compare(op, (x,), PYTORCH[op]) for op in ACTIVATIONS}
    speeds.update({op: compare(op, (dy, x), PYTORCH[op]) for op in GRADIENTS})
    for op in ACTIVATIONS:
        speeds[f"Bias{op}"] = compare(
            f"Bias{op}", (x, bias), lambda x, b, op=op: PYTORCH[op](x + b)
        )
    return speeds


def report(speeds: dict[str, dict[str, Speed]]) -> bool:
    print(f"| Kernel | float32 / copy | {' | '.join(f'{name} / PyTorch' for name in speeds)} |")
    print("|---" * (len(speeds) + 2) + "|")
    for op, speed in speeds["float32"].items():
        ratios = [speed.of_copy, *(column[op].of_pytorch for column in speeds.values())]
        print(f"| {op} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |")
    cells = [(op, speed.of_pytorch) for column in speeds.values() for op, speed in column.items()]
    fused = [ratio for op, ratio in cells if op.startswith("Bias")]
    single = [ratio for op, ratio in cells if not op.startswith("Bias") and op not in COMPOSITE]
    results = [
        ("Slowest float32 kernel / copy", min(s.of_copy for s in speeds["float32"].values()), 0.95),
        ("Geometric mean / PyTorch's one kernel", statistics.geometric_mean(single), 1.0),
        ("Slowest bias plus activation / PyTorch's two passes", min(fused), 1.8),
    ]
    met = [
        verdict(label, value, f"at least {goal}", value >= goal) for label, value, goal in results
    ]
    return all(met)


def main() -> int:
    kernels = Kernels()
    print(f"{describe()}\n")
    return 0 if report({name: measure(kernels, dtype) for name, dtype in DTYPES.items()}) else 1


if __name__ == "__main__":
    sys.exit(main())
