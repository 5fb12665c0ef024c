"""Times a script's steps from inside its process, and counts what one step launches."""

from __future__ import annotations

import atexit
import json
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict

import tensorflow as tf

from tfmetal_compat._core import files
from tfmetal_compat.bench.results import FEWEST_RUNS, MOST_RUNS, WARM_UP_RUNS, Costs, Timing
from tfmetal_compat.graph import recording
from tfmetal_compat.graph.executions import Follower, Function, Result, RunFunction
from tfmetal_compat.runner import inside

FILE = "timing.json"
_LOOP = re.compile(r"(.*)/body/_\d+/")
_CALLERS = re.compile(r".*(PartitionedCall|then/_\d+)/")


def follow(folder: str, seconds: float, most_steps: int | None) -> None:
    timer = _Timer(os.path.join(folder, FILE), seconds, most_steps or MOST_RUNS)
    timer.start()
    atexit.register(timer.save)


class _Timer(Follower):
    def __init__(self, path: str, seconds: float, most_steps: int) -> None:
        super().__init__()
        self._path, self._seconds, self._most_steps = path, seconds, most_steps
        self._starts: list[float] = []
        self._calls: dict[str, list[float]] = defaultdict(list)  # Serves where nothing is trained.
        self._executions: dict[str, recording.Execution] = {}
        self._this_step: Counter[str] = Counter()  # Of functions, and of eager ops on the GPU.
        self._last_step: Counter[str] = Counter()

    def on_step(self) -> None:
        if self.steps >= WARM_UP_RUNS:
            tf.negative([0.0]).numpy()  # It waits for all that the device has queued.
            self._starts.append(time.perf_counter())
        else:
            self._last_step, self._this_step = self._this_step, Counter()
        runs = len(self._starts) - 1
        is_long_enough = runs >= FEWEST_RUNS and self._starts[-1] - self._starts[0] >= self._seconds
        if runs >= self._most_steps or is_long_enough:
            self.save()
            inside.end_now()

    def on_op(self, op: str, arguments: Sequence[object], run: Callable[[], Result]) -> Result:
        result = run()
        if self.steps < WARM_UP_RUNS and op not in recording.PLUMBING:
            devices = [getattr(each, "device", "") for each in tf.nest.flatten(result)]
            self._this_step[op] += not any("CPU" in device for device in devices)
        return result

    def on_function(
        self, function: Function, inputs: Sequence[tf.Tensor], run: RunFunction[Result]
    ) -> Result:
        self._this_step[function.name] += 1
        if not self.steps and WARM_UP_RUNS < function.calls <= MOST_RUNS:
            self._calls[function.name].append(time.perf_counter())
        if function.calls > 1:
            return run(inputs)
        with recording.record() as self._executions[function.name]:
            return run(inputs)

    def save(self) -> None:
        starts, step = self._starts, self._last_step
        if len(starts) < 2 and self._calls:
            name = max(self._calls, key=lambda each: len(self._calls[each]))
            starts, step = self._calls[name], Counter([name])
        if len(starts) >= 2:
            timing = Timing.of([end - start for start, end in zip(starts, starts[1:])])
            files.write_atomically(
                self._path, json.dumps([asdict(timing), asdict(self._costs(step))])
            )

    def _costs(self, step: Counter[str]) -> Costs:
        launches: Counter[str] = Counter()
        loops: Counter[str] = Counter()
        copies: Counter[str] = Counter()
        for name, calls in step.items():
            if name not in self._executions:
                launches[name] += calls
                continue
            execution = self._executions[name]
            for node in execution.launches():
                if loop := _LOOP.match(node.name):
                    loops[_CALLERS.sub("", loop[1])] += 1
                else:
                    launches[node.op] += calls
            copies.update({op: count * calls for op, count in execution.copies().items()})
        return Costs(*(dict((+each).most_common()) for each in (launches, loops, copies)))
