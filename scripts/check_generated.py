"""Runs generated programs on the simulator after the import, and compares each with the CPU.

usage: python scripts/check_generated.py FIRST_SEED COUNT

It uses the Keras that `tf.keras` stands for, so set TF_USE_LEGACY_KERAS=1 for Keras 2.
"""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests import support
from tfmetal_compat._process import workers

_PER_PROCESS = 300  # TensorFlow keeps much of what it has traced.


def main(first: int, count: int) -> int:
    tally: Counter[str] = Counter()
    with workers.Worker(support.simulated()) as worker:
        for seed in range(first, first + count):
            if seed % _PER_PROCESS == 0:
                worker.close()
            outcome = worker.call("tests.generated.programs:difference", seed, timeout=300)
            problem = outcome.value if outcome.ok else outcome.message
            kind = (
                "not run by the CPU"
                if problem.startswith("the CPU cannot")
                else "differ"
                if problem
                else "agree"
            )
            tally[kind] += 1
            warnings = [line for line in outcome.output.splitlines() if "compat: warning" in line]
            if kind == "differ" or warnings:
                print(f"seed {seed}: {problem}", *warnings, flush=True)
    print(", ".join(f"{number} {kind}" for kind, number in sorted(tally.items())))
    return 1 if tally["differ"] else 0


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(*map(int, sys.argv[1:])))
