"""Times a training step of four models on this machine's GPU, without and with the fixes.

    python scripts/time_models.py

It needs Keras 3. Each timing has a process of its own, since the raw GPU may abort.
"""

from __future__ import annotations

import sys
import timeit
from pathlib import Path

ROOT = str(Path(__file__).resolve().parent.parent)
sys.path.insert(0, ROOT)

from tfmetal_compat._core import settings  # noqa: E402
from tfmetal_compat._process import environments, workers  # noqa: E402
from tfmetal_compat.bench.results import Timing  # noqa: E402
from tfmetal_compat.install import environment  # noqa: E402

NAMES = ("resnet50", "cnn", "mlp", "transformer")
BATCH, WARM_UP, RUNS = 64, 3, 20


def milliseconds(name: str) -> float:
    import numpy as np

    from scripts.step_models import MODELS

    model, x, optimizer = MODELS[name]()
    model.compile(optimizer, "sparse_categorical_crossentropy")
    batch = np.resize(x, (BATCH, *x.shape[1:])), np.arange(BATCH) % 10
    times = timeit.repeat(lambda: model.train_on_batch(*batch), number=1, repeat=WARM_UP + RUNS)
    return 1000 * Timing.of(times[WARM_UP:]).median


if __name__ == "__main__":
    if (environment.installed_version("keras") or "2") < "3":
        print("These models need Keras 3, so nothing was timed.")
        sys.exit(0)
    ways = {
        "CPU": environments.for_child(fixes=True, **{settings.DEVICE: "cpu"}),
        "Raw GPU": environments.for_child(fixes=False),
        "With the fixes": environments.for_child(fixes=True),
    }
    print(
        f"Milliseconds a step, batch {BATCH}\n\n| Model | {' | '.join(ways)} |\n|---|---|---|---|"
    )
    for name in NAMES:
        call = "scripts.time_models:milliseconds", name
        outcomes = [workers.call(*call, timeout=600, env=env) for env in ways.values()]
        cells = [f"{each.value:.1f}" if each.ok else each.message for each in outcomes]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
