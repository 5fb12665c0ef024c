"""Spoils each floating-point kernel of the simulator in turn, and counts how often it is named.

    python scripts/parity_mutations.py [--sample N] [OP ...]

A mutation counts as named if its kernel is the only culprit of the cases about that op, each in
its first dtype, which is float32 for nearly all.
Then twenty kernels, drawn from all but assignments and fused ones, are spoilt at once,
and the cases of all ops run.
"""

import argparse
import contextlib
import queue
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tfmetal_compat import simulator
from tfmetal_compat.parity.ops import culprits, selection
from tfmetal_compat.parity.ops.investigation import Investigation
from tfmetal_compat.parity.ops.runner import Runner
from tfmetal_compat.parity.spec import SETUP_OPS
from tfmetal_compat.simulator.registry import kernel_ops

KINDS = ("scale", "last", "large")
TARGET = 0.98
AT_ONCE = 20
PROCESSES = 2


def named_under(faults, ops, runners):
    """The kernels that the checker blames."""
    for runner in runners:
        device = runner.start()
        outcome = runner.worker.call("tfmetal_compat.simulator:set_faults", faults, timeout=60)
        assert outcome.ok, outcome.message
    jobs = selection.jobs_for(selection.cases_for(ops), device)
    investigation = Investigation(runners, device)
    investigation.run([job for job in jobs if job.dtype == job.case.dtypes[0]])
    found = culprits.culprits_of(investigation.findings)
    return {culprit.kernel or _kernel_of(culprit, investigation) for culprit in found}


def _kernel_of(culprit, investigation):
    # ParallelConcat exists only as the kernels that it is rewritten into.
    case = next(f.job.case for f in investigation.findings if f.blamed == culprit.ops)
    return case.reaches[-1] if culprit.ops == ("ParallelConcat",) else culprit.name


def one_at_a_time(kernels, runners):
    idle = queue.SimpleQueue()
    for runner in runners:
        idle.put(runner)

    def mutate(op):
        runner = idle.get()
        try:
            if named_under([], [op], [runner]):
                raise SystemExit(f"{op} is blamed without any fault.")
            return {f"{kind}:{op}": named_under([f"{kind}:{op}"], [op], [runner]) for kind in KINDS}
        finally:
            idle.put(runner)

    with ThreadPoolExecutor(len(runners)) as pool:
        verdicts = {k: v for found in pool.map(mutate, kernels) for k, v in found.items()}
    survivors = {k: named for k, named in verdicts.items() if named != {k.partition(":")[2]}}
    score = 1 - len(survivors) / len(verdicts)
    print(f"{len(kernels)} kernels, {len(verdicts)} mutations (simulated)")
    print(f"named, and alone: {len(verdicts) - len(survivors)}, {score:.1%} (target {TARGET:.0%})")
    for fault, named in survivors.items():
        print(f"  survivor {fault}" + (f": blamed {', '.join(sorted(named))}" if named else ""))
    return score


def all_at_once(kernels, runners, seed):
    chance = random.Random(seed)
    # A spoilt assignment hides every op on a variable, and a spoilt product its fused kernel.
    plain = [op for op in kernels if op not in SETUP_OPS.values() and not op.startswith("_")]
    chosen = chance.sample(plain, AT_ONCE)
    named = named_under([f"{chance.choice(KINDS)}:{op}" for op in chosen], (), runners)
    print(f"{AT_ONCE} at once: {len(named.intersection(chosen))} named (target {AT_ONCE})")
    for label, ops in (("missed", set(chosen) - named), ("bystanders", named - set(chosen))):
        print(f"  {label}: {', '.join(sorted(ops)) or 'none'}")
    return named == set(chosen)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ops", nargs="*", metavar="OP", help="mutate these kernels alone")
    parser.add_argument("--seed", type=int, default=0, help="picks the sample and the twenty")
    parser.add_argument("--sample", type=int, metavar="N", help="mutate N kernels, not all")
    arguments = parser.parse_args()
    env = simulator.environment("none")
    with contextlib.ExitStack() as stack:
        runners = [Runner(env, timeout=120) for _ in range(PROCESSES)]
        for runner in runners:
            stack.enter_context(runner.worker)
        registered = runners[0].start().kernels
        floating = [op for op in sorted(kernel_ops()) if "float32" in (registered.get(op) or ())]
        drawn = random.Random(arguments.seed).sample(floating, arguments.sample or len(floating))
        score = one_at_a_time(arguments.ops or sorted(drawn), runners)
        together = bool(arguments.ops) or all_at_once(floating, runners, arguments.seed)
    return 0 if score >= TARGET and together else 1


if __name__ == "__main__":
    sys.exit(main())
