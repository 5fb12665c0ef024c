"""Runs the op suite on a healthy simulator that rounds differently for each of 20 seeds.

    python scripts/parity_false_alarms.py [--seeds 20] [--both-modes]

Each seed also gives other inputs. The simulator computes an op alike in both modes, so each case
runs in one: in a graph if it could be fused, otherwise eagerly.
"""

import argparse
import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tfmetal_compat import simulator
from tfmetal_compat.parity.ops import selection
from tfmetal_compat.parity.ops.runner import Runner

PROCESSES = 2
BATCH = 30  # Jobs that go through every seed together, while their graphs are still cached.


def batches(device, both_modes):
    def wanted(job):
        case = job.case
        mode = case.modes[-1 if len(case.ops) > 1 and not case.function else 0]
        on_device = any(device.has(op, job.dtype) for op in (case.ops[0], *case.reaches))
        return on_device and (both_modes or job.mode == mode)

    jobs = list(filter(wanted, selection.jobs_for(selection.cases_for(), device)))
    return [jobs[start : start + BATCH] for start in range(0, len(jobs), BATCH)]


def work(runner, pending, seeds):
    results = []
    with runner.worker:
        while True:
            try:
                batch = pending.get_nowait()
            except queue.Empty:
                return results
            for seed in seeds:
                runner.start()
                faults = [f"noise:{seed}", "random_streams"]
                outcome = runner.worker.call(
                    "tfmetal_compat.simulator:set_faults", faults, timeout=60
                )
                assert outcome.ok, outcome.message
                results += [(seed, runner.run(replace(job, seed=seed)).result) for job in batch]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--both-modes", action="store_true")
    arguments = parser.parse_args()
    env, seeds = simulator.environment("noise"), range(1, arguments.seeds + 1)
    runners = [Runner(env, timeout=120) for _ in range(PROCESSES)]
    pending = queue.SimpleQueue()
    for batch in batches(runners[0].start(), arguments.both_modes):
        pending.put(batch)
    with ThreadPoolExecutor(PROCESSES) as pool:
        parts = pool.map(lambda runner: work(runner, pending, seeds), runners)
        results = [item for part in parts for item in part]

    alarms = [(seed, result) for seed, result in results if result.failed]
    passes = [result for _, result in results if result.status == "pass"]
    closest = max(passes, key=lambda result: result.excess or 0)
    print(f"{len(results):,} cases over {len(seeds)} seeds, {len(passes):,} passed (simulated)")
    print(f"false alarms: {len(alarms)} (target 0)")
    print(f"closest pass: {closest.excess:.2f} of its allowance, {closest.case}")
    for seed, result in alarms[:40]:
        print(f"  seed {seed}, {result.case}: {result.message} {result.worst or ''}")
    return 1 if alarms else 0


if __name__ == "__main__":
    sys.exit(main())
