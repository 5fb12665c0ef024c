"""Measures the model check on the simulator: ResNet50, growth with depth, and the callback.

python scripts/benchmark_model_check.py [resnet] [depth] [callback]
"""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from typing import Any

import model_zoo

from tfmetal_compat import simulator
from tfmetal_compat._process import workers

DEPTHS = (50, 500)


def in_child(function: str, *arguments: Any, faults: list[str]) -> Any:
    env = model_zoo.environment(faults)
    outcome = workers.call(f"benchmark_model_check:{function}", *arguments, timeout=1800, env=env)
    if not outcome.ok:
        sys.exit(outcome.output)
    return outcome.value


def keras() -> Any:
    from tfmetal_compat.install import keras_modules

    module = keras_modules.current()
    module.utils.set_random_seed(0)
    return module


def save_resnet(path: str) -> None:
    model_zoo.ZOO["ResNet50"].build(keras()).save(path)


def resnet() -> bool:
    """The whole command with its defaults, from the start of Python to the report."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "resnet50.keras")
        in_child("save_resnet", path, faults=[])
        command = [sys.executable, "-m", "tfmetal_compat", "parity-check", path, "--json", "-"]
        env = simulator.environment(["noise", "scale:MaxPoolGrad"])
        start = time.monotonic()
        result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        seconds = time.monotonic() - start
    found = [(c["layer"], *c["ops"]) for c in json.loads(result.stdout)["culprits"]]
    print(f"ResNet50 at 64 by 64: {seconds:.0f} s (target: 90 s); culprits: {found}")
    return seconds <= 90 and found == [("pool1_pool", "MaxPoolGrad")]


def check_stack(depth: int) -> tuple[float, float, int]:
    """The seconds and the MiB that a check adds, once a first one has warmed TensorFlow up."""
    from tfmetal_compat import parity

    def stack(layers: int) -> Any:
        k = keras()
        dense = [k.layers.Dense(64, activation="tanh") for _ in range(layers - 1)]
        model = k.Sequential([k.Input((64,)), *dense, k.layers.Dense(64, activation="relu")])
        model.compile("adam", "mse")
        return model

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    parity.check_model(stack(2))
    model = stack(depth)
    start, before = time.monotonic(), peak()
    report = parity.check_model(model)
    return time.monotonic() - start, peak() - before, len(report.culprits)


def depth() -> bool:
    faults = ["noise", "fused_relu_dropped"]
    few, many = (in_child("check_stack", layers, faults=faults) for layers in DEPTHS)
    linear = DEPTHS[1] / DEPTHS[0]
    for name, unit, index in (("time", "s", 0), ("added memory", "MiB", 1)):
        print(
            f"{DEPTHS[0]} to {DEPTHS[1]} layers, {name}: {few[index]:.1f} to {many[index]:.1f} "
            f"{unit}, {many[index] / few[index]:.1f} times (target: at most {linear:g})"
        )
    return few[2] == many[2] == 1 and all(many[i] <= linear * few[i] for i in (0, 1))


def train_with_callback(steps: int, every: int) -> tuple[float, list[float]]:
    import numpy as np

    from tfmetal_compat import parity

    k, rng = keras(), np.random.default_rng(0)
    layers = [k.layers.Conv2D(16, 3, activation="relu") for _ in range(2)]
    head = [k.layers.GlobalAveragePooling2D(), k.layers.Dense(10, activation="softmax")]
    model = k.Sequential([k.Input((20, 20, 3)), *layers, *head])
    model.compile("adam", "sparse_categorical_crossentropy")
    x, y = rng.normal(size=(32 * 250, 20, 20, 3)).astype("float32"), rng.integers(10, size=32 * 250)
    callback, start = parity.ParityCallback(x, y, every=every), time.monotonic()
    model.fit(x, y, batch_size=32, epochs=steps // 250, verbose=0, callbacks=[callback])
    return time.monotonic() - start, [report.seconds for report in callback.reports.values()]


def callback() -> bool:
    steps, every = 2000, 1000
    total, (first, *later) = in_child("train_with_callback", steps, every, faults=["noise"])
    training = total - first - sum(later)
    share = sum(later) / training
    print(
        f"A check every {every} steps: {share:.2%} of {training:.0f} s of training (target: under "
        f"2%); the first check, which traces the model, takes {first:.1f} s"
    )
    return share < 0.02


def main(names: list[str]) -> int:
    parts = {"resnet": resnet, "depth": depth, "callback": callback}
    met = [parts[name]() for name in names or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
