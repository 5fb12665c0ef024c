"""The shaders' error against float64 for every input of every type, on an NVIDIA GPU.

    python scripts/nvrtc_accuracy.py

Needs 40 GB of GPU memory for the check past 2^32 elements. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator

import numpy as np
import torch
from nvrtc_proxy import ACTIVATIONS, ALPHA, DTYPES, GRADIENTS, Kernels, describe, verdict

LIMITS = {"float32": 4, "float16": 1, "bfloat16": 1}
SCALE, SCALE_ALPHA = 1.0507009873554805, 1.7580993408473768
CHUNK = 1 << 27

# In float64. A gradient is given as the factor by which it multiplies dy.
REFERENCES = {
    "Relu": torch.relu,
    "Relu6": lambda x: x.clamp(0, 6),
    "LeakyRelu": lambda x: torch.where(x > 0, x, x * ALPHA),
    "Elu": lambda x: torch.where(x < 0, x.expm1(), x),
    "Selu": lambda x: torch.where(x < 0, SCALE_ALPHA * x.expm1(), SCALE * x),
    "Softplus": lambda x: x.relu() + (-x.abs()).exp().log1p(),
    "Softsign": lambda x: x / (1 + x.abs()),
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    "Erf": torch.erf,
    "ReluGrad": lambda x: x > 0,
    "Relu6Grad": lambda x: (x > 0) & (x < 6),
    "LeakyReluGrad": lambda x: torch.where(x > 0, 1, ALPHA),
    "EluGrad": lambda y: torch.where(y < 0, y + 1, 1),
    # The constant as float32 holds it, so that a saturated Selu has no gradient.
    "SeluGrad": lambda y: torch.where(y < 0, y + float(np.float32(SCALE_ALPHA)), SCALE),
    "SoftplusGrad": torch.sigmoid,
    "SoftsignGrad": lambda x: 1 / (1 + x.abs()) ** 2,
    "TanhGrad": lambda y: 1 - y * y,
    "SigmoidGrad": lambda y: y * (1 - y),
}
DY_COMES_SECOND = ("TanhGrad", "SigmoidGrad")


def every_value(dtype: torch.dtype) -> Iterator[torch.Tensor]:
    if dtype.itemsize == 2:
        yield torch.arange(-(1 << 15), 1 << 15, device="cuda").short().view(dtype)
        return
    for start in range(-(1 << 31), 1 << 31, CHUNK):
        yield torch.arange(start, start + CHUNK, device="cuda").int().view(dtype)


def worst_ulp(got: torch.Tensor, exact: torch.Tensor) -> float:
    """Infinite if a NaN or an infinity is lost or invented. Subnormal results may be flushed."""
    limits = torch.finfo(got.dtype)
    got = got.double()
    if not torch.equal(got.isnan(), exact.isnan()) or not got[exact.isinf()].isinf().all():
        return float("inf")
    top = 2.0 ** math.ceil(math.log2(limits.max))  # An overflow counts as the next number up.
    got, exact = got.clamp(-top, top), exact.clamp(-top, top)
    ulp = (
        torch.exp2((exact.clamp(-limits.max, limits.max).frexp().exponent - 1).double())
        * limits.eps
    )
    error = (got - exact).abs() / ulp
    subnormal = (exact.abs() < limits.tiny) & (got.abs() <= limits.tiny)
    return float(error.masked_fill(subnormal | exact.isnan(), 0).max())


def measure(kernels: Kernels, op: str, dtype: torch.dtype) -> float:
    worst = 0.0
    for x in every_value(dtype):
        exact = REFERENCES[op](x.double()).double()
        if op in GRADIENTS:
            # Any other dy would only add the rounding of one product.
            dy = torch.where(torch.rand_like(x) < 0.5, 1.0, -1.0).to(dtype)
            got = kernels(op, *((x, dy) if op in DY_COMES_SECOND else (dy, x)))
            exact *= dy
        else:
            got = kernels(op, x)
        worst = max(worst, worst_ulp(got, exact))
    return worst


def fused_mismatches(kernels: Kernels) -> int:
    """Bias plus activation against the two passes, bit for bit, in both layouts."""
    shapes = [(1000, 64, 1), (999, 7, 1), (3, 5, 33), (2, 3, 2), (7, 16, 1024), (1, 1, 1)]
    wrong = 0
    for dtype in DTYPES.values():
        for shape in shapes:
            x = torch.randn(shape, device="cuda", dtype=dtype)
            bias = torch.randn(shape[1], device="cuda", dtype=dtype)
            for op in ACTIVATIONS:
                fused = kernels(f"Bias{op}", x, bias, run=shape[2])
                wrong += int((fused != kernels(op, x + bias[:, None])).sum())
    return wrong


def huge_mismatches(kernels: Kernels) -> int:
    """Past 2^32 elements, with a ragged tail, through each way of finding a bias."""
    wrong = 0
    for channels, run in [(4096, 1), (1001, 1), (3, 1_431_655_771)]:
        shape = ((1 << 32) // (channels * run) + 1, channels, run)
        x = torch.randn(shape, device="cuda", dtype=torch.float16)
        bias = torch.randn(channels, device="cuda", dtype=torch.float16)
        wrong += not torch.equal(kernels("Relu", x), x.relu())
        got = kernels("BiasRelu", x, bias, run=run)
        wrong += not torch.equal(got, x.add_(bias[:, None]).relu_())
        del x, got
        torch.cuda.empty_cache()
    return wrong


def main() -> int:
    kernels = Kernels()
    print(f"{describe()}\n\n| Largest error, ULP | {' | '.join(DTYPES)} |\n|---|---|---|---|")
    worst = dict.fromkeys(DTYPES, 0.0)
    for op in (*ACTIVATIONS, *GRADIENTS):
        row = {name: measure(kernels, op, dtype) for name, dtype in DTYPES.items()}
        print(f"| {op} | {' | '.join(f'{error:.2f}' for error in row.values())} |", flush=True)
        worst = {name: max(worst[name], row[name]) for name in DTYPES}
    torch.cuda.empty_cache()
    met = [
        verdict(f"{name}, ULP", worst[name], f"at most {limit}", worst[name] <= limit)
        for name, limit in LIMITS.items()
    ]
    for label, check in [("Fused bias", fused_mismatches), ("Past 2^32", huge_mismatches)]:
        wrong = check(kernels)
        met.append(verdict(f"{label}, mismatches", wrong, "0", wrong == 0))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
