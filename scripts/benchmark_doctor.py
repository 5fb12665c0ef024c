"""Times the doctor from start to exit, and the plugin guard on a setup that works.

    python scripts/benchmark_doctor.py

On Linux the device is the simulator. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tfmetal_compat import simulator  # noqa: E402
from tfmetal_compat._core import settings  # noqa: E402
from tfmetal_compat.install import environment  # noqa: E402

GUARD = """
import time
from tfmetal_compat.fixes import plugin_guard  # noqa: E402
import tfmetal_compat
from tfmetal_compat.runtime import plugin_loading  # noqa: E402

tfmetal_compat.disable()
spent = []

def timed(step, load, path):
    def untimed_load(path):
        start = time.perf_counter()
        handle = load(path)
        spent.append(start - time.perf_counter())
        return handle

    start = time.perf_counter()
    handle = plugin_guard._load(step, untimed_load, path)
    spent.append(time.perf_counter() - start)
    return handle

start = time.perf_counter()
with plugin_loading.intercepted(timed):
    import tensorflow
print(sum(spent), time.perf_counter() - start)
"""


def seconds(env: dict[str, str], runs: int, *options: str) -> tuple[float, float]:
    """The median wall time, and the mean CPU time of the doctor and its children."""
    times, cpu_before = [], sum(os.times()[2:4])
    for _ in range(runs):
        start = time.perf_counter()
        command = [sys.executable, "-m", "tfmetal_compat", "doctor", *options]
        subprocess.run(command, env=env, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times), (sum(os.times()[2:4]) - cpu_before) / runs


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        os.environ[settings.CACHE] = folder
        env = dict(os.environ) if sys.platform == "darwin" else simulator.environment()
        figures = [
            ("checks with no child process, median of 9", seconds(env, 9, "--quick"), 0.5),
            ("all checks, first run, nothing cached", seconds(env, 1), 20),
            ("all checks, median of 3 later runs", seconds(env, 3), 20),
        ]
        timing = subprocess.check_output(
            [sys.executable, "-c", GUARD], env=env, cwd=ROOT, stderr=subprocess.DEVNULL
        )
    facts = environment.describe()
    device = "real device" if sys.platform == "darwin" else "simulated device"
    print(f"{facts['os']}, {os.cpu_count()} cores, TensorFlow {facts['tensorflow']}, {device}")
    for label, (figure, cpu), target in figures:
        verdict = "met" if figure <= target else "MISSED"
        print(f"{label:44}{figure:6.2f} s ({cpu:5.2f} s CPU), target {target} s: {verdict}")
    guard, whole = map(float, timing.split())
    print(
        f"plugin-guard on a working setup: {guard * 1000:.0f} ms, {guard / whole:.1%} of the import"
    )
    return int(any(figure > target for _, (figure, _), target in figures))


if __name__ == "__main__":
    sys.exit(main())
