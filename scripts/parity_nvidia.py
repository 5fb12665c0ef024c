"""Feeds the comparison rule with a real NVIDIA GPU's results. It needs PyTorch and NumPy alone.

    python scripts/parity_nvidia.py [--seeds 5]

With TF32 off the rule must accept everything. With it on, it must object to the products.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
os.environ["TFMETAL_COMPAT"] = "off"

from tfmetal_compat._core.comparison import compare, typical_size
from tfmetal_compat.parity import values

DTYPES = ("float32", "float16", "bfloat16")


def normal(*shape, mean=0.0):
    return lambda rng: values.normal(rng, shape, mean)


def wide(rng):
    return values.wide(rng, (1000, 1001))


def convolution(image, kernel, **options):
    function = functional.conv2d if len(image) == 4 else functional.conv3d
    return lambda x, w: function(x, w, **options), [normal(*image), normal(*kernel)]


def filter_gradient(x, upstream):
    return torch.nn.grad.conv2d_weight(x, (64, 32, 3, 3), upstream, padding=1)


# A name, a function, its inputs, and the suite's rounding and slack for such an op.
PRODUCTS = [
    *(
        (f"matmul {m}x{k}x{n}", torch.matmul, [normal(m, k), normal(k, n)], "terms", 1)
        for m, k, n in [(256, 64, 256), (257, 264, 263), (1024, 1024, 1024), (128, 4096, 128)]
    ),
    ("batch matmul", torch.matmul, [normal(8, 128, 96), normal(8, 96, 128)], "terms", 1),
    ("conv 3x3", *convolution((8, 64, 28, 28), (64, 64, 3, 3), padding=1), "terms", 1),
    ("conv 1x1", *convolution((8, 256, 14, 14), (128, 256, 1, 1)), "terms", 1),
    ("conv 5x5 strided", *convolution((8, 32, 33, 33), (64, 32, 5, 5), stride=2), "terms", 1),
    ("conv 3-D", *convolution((2, 32, 8, 16, 16), (32, 32, 3, 3, 3)), "terms", 1),
    ("conv filter", filter_gradient, [normal(8, 32, 16, 16), normal(8, 64, 16, 16)], "terms", 1),
]
OTHERS = [
    ("matmul 5x7x9", torch.matmul, [normal(5, 7), normal(7, 9)], "terms", 1),
    ("depthwise conv", *convolution((4, 32, 28, 28), (32, 1, 3, 3), groups=32), "terms", 1),
    ("sum", torch.sum, [normal(257, 263, mean=0.5)], "terms", 1),
    ("sum that cancels", torch.sum, [normal(1_000_003)], "terms", 1),
    ("column sums", lambda x: x.sum(0), [normal(4099, 263)], "terms", 1),
    ("row means", lambda x: x.mean(1), [normal(263, 4099, mean=0.5)], "terms", 1),
    ("cumsum", lambda x: x.cumsum(1), [normal(13_109, 5, mean=0.5)], "terms", 1),
    ("softmax", lambda x: x.softmax(1), [normal(257, 1031)], "own", 3),
    ("log softmax", lambda x: x.log_softmax(1), [normal(257, 1031)], "typical", 1),
    ("exp", torch.exp, [wide], "own", 2),
    ("pow", lambda x, y: x.abs() ** y, [normal(999, 999), normal(999, 999)], "own", 2),
    *(
        (name, getattr(torch, name), [wide], "own", 1)
        for name in ("tanh", "erf", "expm1", "log1p", "sqrt", "rsqrt", "atan", "sinh")
    ),
    *(
        (name, getattr(torch, name), [wide], "typical", 1)
        for name in ("sigmoid", "log", "sin", "cos", "erfc")
    ),
]


def judge(case, dtype, seed):
    _, function, makers, rounding, slack = case
    rng = np.random.default_rng(seed)
    inputs = [torch.from_numpy(make(rng)).to(getattr(torch, dtype)) for make in makers]
    device = function(*(x.cuda() for x in inputs)).float().cpu().numpy()
    reference = function(*(x.double() for x in inputs)).numpy()
    # In half precision no CPU result is given, which only makes the rule stricter.
    cpu = function(*inputs).numpy() if dtype == "float32" else None
    magnitude = {
        "own": lambda: 0.0,
        "terms": lambda: function(*(x.double().abs() for x in inputs)).numpy(),
        "typical": lambda: max(1.0, typical_size(reference)),
    }[rounding]()
    return compare(device, reference, cpu, dtype=dtype, magnitude=magnitude, slack=slack)


def allow_tf32(allowed):
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    if not torch.cuda.is_available():
        print("PyTorch sees no CUDA device.", file=sys.stderr)
        return 3
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("The largest error over its allowance; above 1 the rule objects.")
    print(f"{'':20}{''.join(f'{name:>10}' for name in (*DTYPES, 'TF32'))}")
    alarms, objections, count = 0, 0, 0
    for case in PRODUCTS + OTHERS:
        allow_tf32(False)
        row = [[judge(case, dtype, seed).excess for seed in seeds] for dtype in DTYPES]
        alarms += sum(excess > 1 for column in row for excess in column)
        count += len(DTYPES) * len(seeds)
        if case in PRODUCTS:
            allow_tf32(True)
            row.append([judge(case, "float32", seed).excess for seed in seeds])
            objections += sum(excess > 1 for excess in row[-1])
        print(f"{case[0]:20}{''.join(f'{max(column):10.3f}' for column in row)}", flush=True)
    products = len(PRODUCTS) * len(seeds)
    print(f"TF32 off: {alarms} false alarms in {count} comparisons (target 0)")
    print(f"TF32 on: it objects to {objections} of {products} products and convolutions")
    has_tf32 = torch.cuda.get_device_capability()[0] >= 8
    return 1 if alarms or (has_tf32 and not objections) else 0


if __name__ == "__main__":
    sys.exit(main())
