"""Counts what one training step launches on the simulator, and times our part of the first step.

    python scripts/benchmark_steps.py [MODEL ...]

AssignVariableOp only swaps a buffer, and is not counted. A copy is a tensor that crosses between
the CPU and the GPU, the batch included. XLA's count is of the same step compiled for a CPU.
Exits with 1 if a target is missed.
"""

from __future__ import annotations

import gc
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import tfmetal_compat
from tfmetal_compat import simulator
from tfmetal_compat.install import environment

TRACE = "TFMETAL_COMPAT_SIM_TRACE"
MOST_LAUNCHES = {"resnet50": 500, "cnn": 70, "mlp": 60, "transformer": 200}
MOST_COPIES, MOST_FIRST_STEP, MOST_GROWTH = 4, 1.15, 1.3
_NO_KERNEL = re.compile(r" (parameter|constant|tuple|get-tuple-element|bitcast)\(")


def training_step(name: str) -> tuple[object, object, tuple[object, object]]:
    """A new model, the function that `fit` calls with an iterator, and a batch."""
    import numpy as np

    from scripts.step_models import BATCH, MODELS

    model, x, optimizer = MODELS[name]()
    model.compile(optimizer, "sparse_categorical_crossentropy", jit_compile=False)
    model.make_train_function()
    return model, model.train_function, (x, np.arange(BATCH))


def batches(batch: tuple[object, object]) -> object:
    import tensorflow as tf

    return iter(tf.data.Dataset.from_tensors(batch).repeat())


def launches(name: str) -> tuple[int, int, int, int]:
    """Ops on the GPU, Metal dispatches, how many of those are ours, and copies."""
    import tensorflow as tf
    from tensorflow.python.eager import context

    _, step, batch = training_step(name)
    iterator = batches(batch)
    context.enable_run_metadata()
    step(iterator)
    graphs = context.export_run_metadata().function_graphs[-1].partition_graphs
    context.disable_run_metadata()
    on_gpu = [node for graph in graphs for node in graph.node if "GPU" in node.device]
    with open(os.environ[TRACE], "a+") as trace:
        tf.nest.map_structure(float, step(iterator))
        ran = [line.split()[0] for line in trace if not line.startswith("AssignVariableOp")]
    ops = sum(node.op in set(ran) for node in on_gpu)
    ours = sum(op.startswith("TfMetalCompat") for op in ran)
    return ops, len(ran), ours, sum(node.op in ("_Send", "_Recv") for node in on_gpu)


def xla_kernels(name: str) -> int:
    import tensorflow as tf

    from tests.toolbox import plain_cpu

    with plain_cpu():
        model, _, batch = training_step(name)
        model.optimizer.build(model.trainable_variables)
        compiled = tf.function(model.train_step, jit_compile=True)
        batch = tf.nest.map_structure(tf.constant, batch)
        text = compiled.experimental_get_compiler_ir(batch)("optimized_hlo", "/device:CPU:0")
    entry = text[text.index("\nENTRY") :].splitlines()
    return sum(" = " in line and not _NO_KERNEL.search(line) for line in entry)


def first_step_ratio(name: str, pairs: int) -> float:
    """With the fixes over without. The shaders have been compiled by then."""

    def seconds(switch: object) -> float:
        switch()
        _, step, batch = training_step(name)
        iterator = batches(batch)
        gc.collect()
        start = time.process_time()
        step(iterator)
        return time.process_time() - start

    ratios = [
        seconds(tfmetal_compat.enable) / seconds(tfmetal_compat.disable) for _ in range(pairs)
    ]
    return statistics.median(ratios)


def repeated(definition: object, copies: int) -> object:
    """A function that does the work of this one so many times, each on variables of its own."""
    result = type(definition)()
    result.signature.name = f"{definition.signature.name}_times_{copies}"
    for copy in range(copies):

        def renamed(name: str, prefix: str = f"c{copy}_") -> str:
            return f"^{prefix}{name[1:]}" if name.startswith("^") else prefix + name

        for index, argument in enumerate(definition.signature.input_arg):
            at = len(result.signature.input_arg)
            result.signature.input_arg.add(name=renamed(argument.name), type=argument.type)
            if index in definition.arg_attr:
                result.arg_attr[at].CopyFrom(definition.arg_attr[index])
        for node in definition.node_def:
            result.node_def.append(node)
            result.node_def[-1].name = renamed(node.name)
            result.node_def[-1].input[:] = map(renamed, node.input)
        for name in map(renamed, definition.control_ret.values()):
            result.signature.control_output.append(name)
            result.control_ret[name] = name
    return result


def growth() -> float:
    """Our time for each node of ten times ResNet50's step, over that for one."""
    import tensorflow as tf

    from scripts.rewriting import rewritten
    from tfmetal_compat.graph import functions

    tfmetal_compat.enable()
    model, _, batch = training_step("resnet50")
    step = tf.function(model.train_step).get_concrete_function(tuple(map(tf.constant, batch)))
    seconds = []
    for copies in (1, 1, 10):  # The first also compiles.
        definition = repeated(step.function_def, copies)
        definition.signature.name += f"_{len(seconds)}"
        functions.register(definition)
        gc.collect()
        start = time.process_time()
        rewritten(definition.signature.name, list(step.captured_inputs) * copies)
        seconds.append((time.process_time() - start) / copies)
    return seconds[2] / seconds[1]


def main(names: list[str]) -> int:
    from scripts.step_models import MODELS

    print("| Model | Stock Keras | XLA | Ops | Dispatches | Ours | Copies | First step |")
    print("|---" * 8 + "|")
    missed = []
    for name in names or MODELS:
        tfmetal_compat.disable()
        stock, xla = launches(name)[1], xla_kernels(name)
        tfmetal_compat.enable()
        ops, dispatches, ours, copies = launches(name)
        ratio = first_step_ratio(name, pairs=3)
        cells = name, stock, xla, ops, dispatches, ours, copies, f"{ratio:.2f}"
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        if name in MOST_LAUNCHES and (dispatches > MOST_LAUNCHES[name] or copies > MOST_COPIES):
            missed.append(f"the launches or copies of {name}")
        if ratio > MOST_FIRST_STEP:
            missed.append(f"the first step of {name}")
    if not names:
        print(
            f"\nTime for each node at ten times ResNet50's graph: {(ratio := growth()):.2f} times"
        )
        missed += ["linear growth"] if ratio > MOST_GROWTH else []
    print(f"Missed: {', '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    if environment.is_simulated():
        sys.exit(main(sys.argv[1:]))
    with tempfile.NamedTemporaryFile() as file:
        env = {**simulator.environment(), TRACE: file.name, "TF_CPP_MIN_LOG_LEVEL": "3"}
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=env).returncode)
