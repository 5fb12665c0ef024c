"""Runs a script three times, on the CPU, on the raw GPU and with the fixes, and times its steps."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Mapping, Sequence

from tfmetal_compat._core import settings
from tfmetal_compat._process import environments, workers
from tfmetal_compat.bench import advice
from tfmetal_compat.bench.results import (
    CPU,
    FIXED,
    RAW,
    WARM_UP_RUNS,
    Costs,
    ScriptBenchmark,
    Timing,
)
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.install import environment
from tfmetal_compat.runner import attempt, commands, inside

_CHILD = "tfmetal_compat.bench.script_child"


def run(
    words: Sequence[str],
    env: Mapping[str, str],
    seconds: float,
    steps: int | None,
    progress: Callable[[str], None],
) -> ScriptBenchmark:
    environment.tensorflow_folder()
    command, facts = commands.for_path_or_name(words, env), environment.describe(env)
    benchmark = ScriptBenchmark(words[0], facts, environment.is_a_stand_in(facts))
    variants = {
        CPU: environments.for_child(env, fixes=True, **{settings.DEVICE: "cpu"}),
        RAW: environments.for_child(env, fixes=False),
        FIXED: environments.for_child(env, fixes=True),
    }
    follower = inside.Follower(f"{_CHILD}:follow", (seconds, steps))
    for name, variables in variants.items():
        progress(name)
        ended = attempt.run_once(command, variables, follower=follower, output_to_errors=True)
        if ended.stopped:
            raise KeyboardInterrupt
        if ended.code:
            benchmark.errors[name] = f"{workers.describe_exit(ended.code)}. {ended.error}".strip()
        elif "timing.json" in ended.left:
            timing, costs = json.loads(ended.left["timing.json"])
            benchmark.timings[name], benchmark.costs[name] = Timing(**timing), Costs(**costs)
    if not (benchmark.timings or benchmark.errors):
        raise UnavailableError(
            f"{words[0]} has no step to time: no training step or function ran more than "
            f"{WARM_UP_RUNS + 1} times."
        )
    benchmark.costs.pop(CPU, None)
    if benchmark.costs and not any(
        each.launches or each.loops for each in benchmark.costs.values()
    ):
        raise UnavailableError(f"{words[0]} ran nothing on a GPU. Try `tfmetal-compat doctor`.")
    benchmark.advice = advice.advise_script(benchmark, shlex.join(words))
    return benchmark
