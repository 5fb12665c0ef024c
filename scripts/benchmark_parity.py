"""Times `parity-check --simulate`, quick and full, and measures the memory of all its processes.

    python scripts/benchmark_parity.py

It keeps to 2 cores. The one-time builds and trials are made first, and are not counted.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGETS = {"--quick": 20, "": 120}
MEMORY_TARGET = 2e9
CORES = 2


def resident_bytes(pid):
    """Of a process and its descendants. Shared libraries count once for each."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [child for path in lists for child in path.read_text().split()]
    except OSError:
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(resident_bytes, children))


def measure(*options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        command = [sys.executable, "-m", "tfmetal_compat", "parity-check", "--simulate"]
        began, before, peak = time.monotonic(), os.times(), 0
        process = subprocess.Popen(
            [*command, *options, "--json", path], cwd=ROOT, stdout=subprocess.DEVNULL
        )
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.1)
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        return time.monotonic() - began, cpu, peak, json.loads(path.read_text())


def main():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    measure("--op", "StridedSliceGrad", "--quick")
    met = True
    for option, target in TARGETS.items():
        seconds, cpu, peak, report = measure(*option.split())
        print(
            f"{option or 'full':8} {len(report['results']):5} cases, "
            f"{len(report['culprits'])} culprits (simulated): {seconds:.0f} s (target {target}), "
            f"{cpu:.0f} s of CPU, {peak / 1e9:.2f} GB (target {MEMORY_TARGET / 1e9:.0f})"
        )
        met &= seconds <= target and peak <= MEMORY_TARGET
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
