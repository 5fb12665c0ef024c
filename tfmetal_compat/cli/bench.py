"""Times a script's steps, or a model, on the CPU and on the GPU, and says which to use."""

from __future__ import annotations

import argparse
import math

from tfmetal_compat._core import settings
from tfmetal_compat.bench.results import RAW
from tfmetal_compat.cli import model_options, options
from tfmetal_compat.errors import EXIT_FINDINGS, EXIT_OK, InputError
from tfmetal_compat.report import bench_terminal, output

EXAMPLES = """\
examples:
  tfmetal-compat bench train.py -- --epochs 3
  tfmetal-compat bench model.keras
  tfmetal-compat bench model.keras --batch-sizes 64,256 --json timings.json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="SCRIPT.py | MODEL", help="a script, a .keras or .h5 file, or a SavedModel"
    )
    parser.add_argument(
        "--steps", metavar="N", type=model_options.count, help="time at most N steps of a script"
    )
    parser.add_argument(
        "--batch-sizes",
        metavar="A,B",
        type=lambda text: [
            model_options.count(size) for size in settings.split_names(text) or [""]
        ],
        help="default: 8,32,128",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=1.0,
        help="how long to repeat each measurement, after at least 5 runs (default: 1)",
    )
    model_options.add_arguments(parser)
    options.add_json_option(parser)
    options.add_simulator_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if not 0 <= arguments.seconds < math.inf:
        raise InputError(f"--seconds must be 0 or more, not {arguments.seconds}.")
    output.check_destinations([arguments.json], options.model_inputs(arguments))
    if words := options.script_words(arguments, "batch_sizes"):
        return _time_script(arguments, words)
    if arguments.steps:
        raise InputError("--steps needs a script. For a model, --seconds sets the length.")
    source = model_options.source(arguments)
    source.check_files()
    from tfmetal_compat.bench import session

    env = options.device_environment(arguments)
    with output.console(stderr=True).status("loading the model") as status:
        benchmark = session.run(
            source, env, arguments.batch_sizes, arguments.seconds, status.update
        )
    try:
        bench_terminal.show(benchmark, output.console(stderr=arguments.json == "-"))
    finally:
        if arguments.json:
            output.write_json(arguments.json, benchmark.to_dict())
    return EXIT_FINDINGS if any(row.errors for row in benchmark.results) else EXIT_OK


def _time_script(arguments: argparse.Namespace, words: list[str]) -> int:
    from tfmetal_compat.bench import script

    def progress(variant: str) -> None:
        output.console(stderr=True).print(f"tfmetal-compat: timing: {variant}", style="dim")

    env = options.device_environment(arguments)
    benchmark = script.run(words, env, arguments.seconds, arguments.steps, progress)
    try:
        bench_terminal.show_script(benchmark, output.console(stderr=arguments.json == "-"))
    finally:
        if arguments.json:
            output.write_json(arguments.json, benchmark.to_dict())
    return EXIT_FINDINGS if benchmark.errors.keys() - {RAW} else EXIT_OK
