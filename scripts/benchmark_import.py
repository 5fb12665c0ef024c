"""What the import costs and what it saves, as ratios from one run on the simulator.

    python scripts/benchmark_import.py

Exits 1 if a target is missed. The simulator's timings say nothing about a Mac's.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import tfmetal_compat
from tfmetal_compat import simulator
from tfmetal_compat._process import workers
from tfmetal_compat.install import environment

VARIABLES = 200
missed = []


def report(name: str, value: float, target: str = "", unit: str = "") -> None:
    relation, _, bound = target.partition(" ")
    met = not target or (value <= float(bound) if relation == "<=" else value >= float(bound))
    missed.extend([] if met else [name])
    print(f"{name:52}{value:8.3f} {unit:3}{target:>9}  {'' if met else 'MISSED'}", flush=True)


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return time.perf_counter() - start


def paired_ratio(measure: Callable[[], float], pairs: int, skip: tuple[str, ...] = ()) -> float:
    """The median of (with the fixes) / (without), taken in alternating order."""
    ratios = []
    for pair in range(pairs):
        times = {}
        for on in (True, False) if pair % 2 else (False, True):
            # Switching leaves the next steps slower, so both sides switch equally.
            tfmetal_compat.enable(skip=skip)
            if not on:
                tfmetal_compat.disable()
            times[on] = measure()
        ratios.append(times[True] / times[False])
    return statistics.median(ratios)


def warm_seconds(work: Callable[[], Any], repeats: int) -> float:
    seconds(work, repeats)
    return seconds(work, repeats)


def adamw_step(variables: int, fixed: bool) -> Callable[[], Any]:
    import tensorflow as tf

    tfmetal_compat.enable() if fixed else tfmetal_compat.disable()
    weights = [tf.Variable(tf.ones(64)) for _ in range(variables)]
    gradients = [tf.random.normal([64]) for _ in weights]
    optimizer = tfmetal_compat.AdamW()
    optimizer.build(weights)
    step = tf.function(lambda given: optimizer.apply_gradients(zip(given, weights)))
    step(gradients)
    return lambda: step(gradients)


def time_adamw() -> None:
    steps = {fixed: adamw_step(VARIABLES, fixed) for fixed in (False, True)}
    ratio = paired_ratio(lambda: warm_seconds(steps[tfmetal_compat.status()["enabled"]], 5), 7)
    report(f"AdamW's speed on {VARIABLES} variables, over stock's", 1 / ratio, ">= 2", "x")


def time_untouched_work() -> None:
    import tensorflow as tf

    from tfmetal_compat.runtime import rule_book

    keras = tf.keras
    layers = [keras.layers.Dense(64, "tanh") for _ in range(3)]
    model = keras.Sequential([keras.Input((64,)), *layers])
    model.compile(keras.optimizers.SGD(0.001), "mse")
    x = tf.random.normal((32, 64))
    for skip in (("fusion", "fused-ops", "gpu-placement"), ()):  # These touch every step.
        fired = rule_book.fired.copy()
        ratio = paired_ratio(lambda: warm_seconds(lambda: model.train_on_batch(x, x), 25), 41, skip)
        touched = ", ".join(rule_book.fired - fired) or "no fix"
        report(f"a Keras training step (touched by {touched})", ratio, "<= 1.02", "x")
    for device in ("GPU", "CPU"):
        with tf.device(device):
            small = tf.ones(4)
            ratio = paired_ratio(lambda: warm_seconds(lambda: tf.exp(small), 1000), 31)  # noqa: B023
        report(f"an eager op on the {device}", ratio, "<= 1.10", "x")


def time_import() -> None:
    code = "import time; t = time.perf_counter(); import tfmetal_compat; "
    command = workers.python_command(code + "print(time.perf_counter() - t)")
    times = [float(subprocess.check_output(command)) for _ in range(9)]
    report("import tfmetal_compat", 1000 * statistics.median(times), "<= 50", "ms")


def main() -> int:
    if not environment.is_simulated():
        time_import()
        env = {**simulator.environment(), "TF_CPP_MIN_LOG_LEVEL": "3"}
        return int(bool(subprocess.run([sys.executable, __file__], env=env).returncode or missed))
    time_adamw()
    time_untouched_work()
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
