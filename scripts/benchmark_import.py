"""What the import costs and what it saves, as ratios from one run on the simulator.

    python scripts/benchmark_import.py

Exits 1 if a target is missed. The simulator's timings say nothing about a Mac's.
"""

from __future__ import annotations

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import tfmetal_compat
from tfmetal_compat import simulator
from tfmetal_compat._process import workers
from tfmetal_compat.install import environment

TRACE = "TFMETAL_COMPAT_SIM_TRACE"
VARIABLES = 200
missed = []


def report(name: str, value: float, target: str = "", unit: str = "") -> None:
    relation, _, bound = target.partition(" ")
    met = not target or (value <= float(bound) if relation == "<=" else value >= float(bound))
    missed.extend([] if met else [name])
    print(f"{name:52}{value:8.3f} {unit:3}{target:>9}  {'' if met else 'MISSED'}", flush=True)


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return time.perf_counter() - start


def paired_ratio(measure: Callable[[], float], pairs: int, skip: tuple[str, ...] = ()) -> float:
    """The median of (with the fixes) / (without), taken in alternating order."""
    ratios = []
    for pair in range(pairs):
        times = {}
        for on in (True, False) if pair % 2 else (False, True):
            # Switching leaves the next steps slower, so both sides switch equally.
            tfmetal_compat.enable(skip=skip)
            if not on:
                tfmetal_compat.disable()
            times[on] = measure()
        ratios.append(times[True] / times[False])
    return statistics.median(ratios)


def warm_seconds(work: Callable[[], Any], repeats: int) -> float:
    seconds(work, repeats)
    return seconds(work, repeats)


def adamw_step(variables: int, fixed: bool) -> Callable[[], Any]:
    import tensorflow as tf

    tfmetal_compat.enable() if fixed else tfmetal_compat.disable()
    weights = [tf.Variable(tf.ones(64)) for _ in range(variables)]
    gradients = [tf.random.normal([64]) for _ in weights]
    optimizer = tfmetal_compat.AdamW()
    optimizer.build(weights)
    step = tf.function(lambda given: optimizer.apply_gradients(zip(given, weights)))
    step(gradients)
    return lambda: step(gradients)


def launches(work: Callable[[], Any]) -> int:
    trace = Path(os.environ[TRACE])
    before = trace.read_bytes().count(b"\n")
    work()
    return trace.read_bytes().count(b"\n") - before


def count_launches() -> None:
    for fixed in (False, True):
        few, many = (launches(adamw_step(count, fixed)) for count in (10, 20))
        each, name = (many - few) / 10, "AdamW" if fixed else "stock AdamW"
        report(f"{name}: launches a variable", each, "<= 3" * fixed)
        report(f"{name}: further launches a step", few - 10 * each, "<= 10" * fixed)


def time_adamw() -> None:
    steps = {fixed: adamw_step(VARIABLES, fixed) for fixed in (False, True)}
    ratio = paired_ratio(lambda: warm_seconds(steps[tfmetal_compat.status()["enabled"]], 5), 7)
    report(f"AdamW's speed on {VARIABLES} variables, over stock's", 1 / ratio, ">= 2", "x")


def time_untouched_work() -> None:
    import tensorflow as tf

    from tfmetal_compat.runtime import rule_book

    keras = tf.keras
    layers = [keras.layers.Dense(64, "tanh") for _ in range(3)]
    model = keras.Sequential([keras.Input((64,)), *layers])
    model.compile(keras.optimizers.SGD(0.001), "mse")
    x = tf.random.normal((32, 64))
    for skip in (("optimizer-fusion",), ()):  # That fix touches every optimizer's update.
        fired = rule_book.fired.copy()
        ratio = paired_ratio(
            lambda: warm_seconds(lambda: model.train_on_batch(x, x), 25), 201, skip
        )
        touched = ", ".join(rule_book.fired - fired) or "no fix"
        report(f"a Keras training step (touched by {touched})", ratio, "<= 1.02", "x")
    for device in ("GPU", "CPU"):
        with tf.device(device):
            small = tf.ones(4)
            ratio = paired_ratio(lambda: warm_seconds(lambda: tf.exp(small), 1000), 31)  # noqa: B023
        report(f"an eager op on the {device}", ratio, "<= 1.10", "x")


def mobilenet_step() -> tuple[Any, tuple[Any, Any]]:
    import tensorflow as tf

    tf.keras.backend.clear_session()
    model = tf.keras.applications.MobileNet((32, 32, 3), weights=None, classes=10)
    model.compile(tf.keras.optimizers.SGD(), "sparse_categorical_crossentropy")
    return model, (tf.ones((2, 32, 32, 3)), tf.zeros(2))


def time_first_step() -> None:
    def first_step() -> float:
        model, batch = mobilenet_step()
        gc.collect()
        return seconds(lambda: model.train_on_batch(*batch))

    tfmetal_compat.enable()
    first_step()  # Pays for lazy imports, and for the on-device test that runs once a machine.
    report("MobileNet's first step", paired_ratio(first_step, 21), "<= 1.10", "x")


def repeated(definition: Any, copies: int) -> Any:
    """A function that holds the body so many times."""
    result = type(definition)()
    result.CopyFrom(definition)
    result.signature.name += f"_times_{copies}"
    arguments = {argument.name for argument in definition.signature.input_arg}
    for copy in range(1, copies):
        for node in definition.node_def:
            added = result.node_def.add()
            added.CopyFrom(node)
            added.name = f"copy{copy}/{node.name}"
            for index, name in enumerate(node.input):
                mark, bare = name[: name.startswith("^")], name.lstrip("^")
                added.input[index] = name if bare in arguments else f"{mark}copy{copy}/{bare}"
    return result


def time_rewriting() -> None:
    import tensorflow as tf

    from tfmetal_compat.fixes import activations
    from tfmetal_compat.graph import functions
    from tfmetal_compat.runtime import rule_book, site, twins

    model, batch = mobilenet_step()
    step = tf.function(model.train_step).get_concrete_function(batch)
    book = rule_book.RuleBook({"activations": activations.rules()}, "xla")
    gpu, made = site.Site(has_gpu=True, on_cpu=False), twins.Twins(book)
    definitions = [repeated(functions.fetch(step.name.decode()), copies) for copies in (1, 3, 10)]
    for definition in definitions:
        functions.register(definition)

    def rewrite(definition: Any) -> float:
        made.clear()
        return seconds(lambda: made.of(definition.signature.name, gpu, ()))

    rounds = [[rewrite(definition) for definition in definitions] for _ in range(15)]
    for definition, times in zip(definitions, zip(*rounds)):
        nodes = len(definition.node_def)
        report(f"rewriting {nodes} nodes", 1000 * statistics.median(times), unit="ms")
    growth = statistics.median(times[-1] / 10 / times[0] for times in rounds)
    report("rewriting: time a node at 10 times, over 1 time", growth, "<= 1.3")


def time_import() -> None:
    code = "import time; t = time.perf_counter(); import tfmetal_compat; "
    command = workers.python_command(code + "print(time.perf_counter() - t)")
    times = [float(subprocess.check_output(command)) for _ in range(9)]
    report("import tfmetal_compat", 1000 * statistics.median(times), "<= 50", "ms")


def main() -> int:
    if not environment.is_simulated():
        time_import()
        with tempfile.TemporaryDirectory() as folder:
            traced = {**simulator.environment(), TRACE: f"{folder}/launches"}
            runs = [
                subprocess.run([sys.executable, __file__], env={**env, "TF_CPP_MIN_LOG_LEVEL": "3"})
                for env in (traced, simulator.environment())
            ]
        return int(bool(missed) or any(run.returncode for run in runs))
    if TRACE in os.environ:  # Tracing would slow the timed launches, so it gets its own process.
        count_launches()
    else:
        for benchmark in (time_adamw, time_untouched_work, time_first_step, time_rewriting):
            benchmark()
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
