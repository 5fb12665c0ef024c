"""Whether the fixes make memory grow, over many steps and over many models.

    python scripts/benchmark_memory.py  # On the simulator, unless a METAL device is installed

Each job runs in a process with the fixes and in one without. Growth is measured after a warm-up,
with the C allocator's free memory given back, so that only what is still held counts.
"""

import argparse
import ctypes
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tfmetal_compat import simulator  # noqa: E402
from tfmetal_compat._core import settings  # noqa: E402
from tfmetal_compat._process import workers  # noqa: E402
from tfmetal_compat.install import environment, keras_modules  # noqa: E402
from tfmetal_compat.runner.stalls import memory  # noqa: E402

WARM_UP = 0.1
# The allowance for the measurement's own noise.
NOISE_MB, NOISE_SHARE = 5, 0.05


def held():
    gc.collect()
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
    return memory.footprint() / 1e6


def build():
    """A model that uses the fixes for 3-D ops, activations and Adam, yet trains without them."""
    import numpy as np

    keras = keras_modules.current()
    layers = [
        keras.layers.Conv3D(2, 2, use_bias=False),
        keras.layers.Flatten(),
        keras.layers.Dense(4, "relu"),
    ]
    model = keras.Sequential([keras.Input((2, 2, 2, 1)), *layers])
    model.compile(keras.optimizers.Adam(), "mse", jit_compile=False)
    return model, np.ones((2, 2, 2, 2, 1), "float32"), np.ones((2, 4), "float32")


def steps(count):
    import tensorflow as tf

    model, x, y = build()
    data = tf.data.Dataset.from_tensors((x, y)).repeat()
    model.fit(data, steps_per_epoch=max(int(count * WARM_UP), 1), verbose=0)
    before = held()
    model.fit(data, steps_per_epoch=count, verbose=0)
    return held() - before


def models(count):
    def train(times):
        for _ in range(times):
            model, x, y = build()
            model.train_on_batch(x, y)
        return held()

    before = train(max(int(count * WARM_UP), 1))
    return train(count) - before


def growth(job, count, mode, env):
    path = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(ROOT)]))
    env = {**env, settings.MODE: mode, "PYTHONPATH": path}
    outcome = workers.call(f"scripts.benchmark_memory:{job}", count, timeout=None, env=env)
    if not outcome.ok:
        sys.exit(f"{job} with {settings.MODE}={mode}: {outcome.message}\n{outcome.output}")
    return outcome.value


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--models", type=int, default=200)
    arguments = parser.parse_args()
    real = bool(environment.plugin_libraries())
    env = dict(os.environ) if real else simulator.environment()
    print(f"Growth in MB on {'the installed plugin' if real else 'the simulator'}")
    print(f"{'':<16}{'stock':>8}{'fixes':>8}{'limit':>8}")
    missed = False
    for job, count in vars(arguments).items():
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(growth, job, count, mode, env) for mode in ("off", "auto")]
        stock, ours = (run.result() for run in runs)
        limit = max(stock, 0) * (1 + NOISE_SHARE) + NOISE_MB
        missed |= ours > limit
        print(f"{f'{count:,} {job}':<16}{stock:8.1f}{ours:8.1f}{limit:8.1f}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
