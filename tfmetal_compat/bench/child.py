"""The side of `bench` that holds TensorFlow and the model: one such process for each device."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat.bench.results import FEWEST_RUNS, MOST_RUNS, WARM_UP_RUNS, Benchmark, Timing
from tfmetal_compat.errors import cause_of
from tfmetal_compat.fixes import shim
from tfmetal_compat.graph import devices, recording
from tfmetal_compat.install import environment
from tfmetal_compat.models import loading
from tfmetal_compat.models.source import Source
from tfmetal_compat.models.tracing import Traces
from tfmetal_compat.parity.model import placement
from tfmetal_compat.parity.model.program_check import require_gpu
from tfmetal_compat.parity.model.results import Fallback

_loaded: dict[str, Any] = {}


def start(source: Source, on_gpu: bool) -> tuple[Benchmark, int | None]:
    """Loads the model. Returns an empty report, and the batch size if the model fixes it."""
    if not on_gpu:
        tf.config.set_visible_devices([], "GPU")
    subject = loading.load(source)
    _loaded.update(source=source, subject=subject)
    _traces(None).target_rows  # noqa: B018 (bad data is refused before the work)
    if on_gpu:
        require_gpu()
    # No METAL device outside macOS is a GPU, whether or not it is our own simulator.
    simulated = environment.is_simulated() or (sys.platform != "darwin" and devices.has_metal())
    notes = list(dict.fromkeys(subject.notes))
    benchmark = Benchmark(
        subject.name, environment.describe(), simulated, shim.status()["enabled"], notes=notes
    )
    sizes = (item.shape[0] for item in tf.nest.flatten(subject.inputs) if item and item.shape)
    return benchmark, next(filter(None, sizes), None)


def measure(task: str, batch_size: int, seconds: float) -> tuple[Timing, list[Fallback]] | None:
    """None if the model has nothing to train."""
    try:
        return _measure(task, batch_size, seconds)
    except tf.errors.OpError as error:
        raise RuntimeError(cause_of(error)) from None


def _measure(task: str, batch_size: int, seconds: float) -> tuple[Timing, list[Fallback]] | None:
    traces = _traces(batch_size)
    step = _training_step(traces) if task == "train" else _prediction(traces)
    if step is None:
        return None
    with recording.record() as run:
        step()
    for _ in range(WARM_UP_RUNS - 1):
        step()
    times: list[float] = []
    while len(times) < FEWEST_RUNS or (sum(times) < seconds and len(times) < MOST_RUNS):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    copies = placement.fallbacks([placement.Placement(run.nodes)], traces.subject.layer_names)
    return Timing.of(times), copies


@functools.lru_cache(maxsize=1)
def _traces(batch_size: int | None) -> Traces:
    return Traces(_loaded["subject"], replace(_loaded["source"], batch_size=batch_size))


def _prediction(traces: Traces) -> Callable[[], object]:
    function, inputs = _on_host(traces.predict.concrete, traces.inputs(0))
    return lambda: [output.numpy() for output in function(*inputs)]


def _training_step(traces: Traces) -> Callable[[], object] | None:
    gradients, update = traces.gradients, traces.update
    if update is None:
        return None

    def train(*tensors: tf.Tensor) -> object:
        loss, *found = gradients.concrete(*tensors)
        update.concrete(*found)
        return loss

    function, inputs = _on_host(train, traces.inputs(0) + traces.targets(0))
    smallest = min(traces.trained, key=lambda variable: np.prod(variable.shape))
    # The loss is ready before the update is, but a copy of a weight waits for the whole queue.
    return lambda: (function(*inputs)[0].numpy(), smallest.numpy())


def _on_host(function: Any, inputs: list[tf.Tensor]) -> tuple[Any, list[Any]]:
    """The inputs stay on the host, so each step pays for their copy, as in `fit`."""
    flat = tf.function(lambda *tensors: tf.nest.flatten(function(*tensors)), autograph=False)
    return flat.get_concrete_function(*inputs), inputs
