"""Runs a script as `python SCRIPT ARGS` would, or a module or a command, with the fixes on.

Standard input, standard output and the exit code are the script's, and so is every option after
SCRIPT. What this command has to say goes to standard error.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys

from tfmetal_compat._core import settings
from tfmetal_compat._process import workers
from tfmetal_compat.cli import options
from tfmetal_compat.errors import InputError
from tfmetal_compat.runner import attempt, commands, signals
from tfmetal_compat.runner.stalls.monitor import MIN_SECONDS

EXAMPLES = """\
examples:
  tfmetal-compat run train.py --epochs 3
  tfmetal-compat run -m pytest tests
  tfmetal-compat run jupyter lab
  tfmetal-compat run --cpu train.py           hide the GPU
  tfmetal-compat run --placement train.py     which ops ran on the GPU?
  tfmetal-compat run --restart 5 train.py     survive stalls and crashes
  tfmetal-compat run --simulate train.py      on Linux"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # Or the script's own `--s` would be ambiguous.
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE | COMMAND) [ARGS ...]"
    parser.add_argument(
        "words",
        metavar="SCRIPT [ARGS ...]",
        nargs=argparse.REMAINDER,
        help="a Python script, or a command on the PATH",
    )
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="run a module, as `python -m` does"
    )
    parser.add_argument(
        "--cpu", action="store_true", help=f"hide the GPU, as {settings.DEVICE}=cpu does"
    )
    parser.add_argument(
        "--placement",
        action="store_true",
        help="afterwards, list the ops on the GPU, those on the CPU and why, and the fixes used",
    )
    parser.add_argument(
        "--restart",
        metavar="N",
        type=options.whole_number,
        help="watch for stalls, and start again up to N times after a stall or a native crash",
    )
    parser.add_argument(
        "--stall-seconds",
        metavar="S",
        type=options.seconds,
        help=f"with --restart: no shorter wait counts as a stall (default: {MIN_SECONDS:g})",
    )
    options.add_simulator_options(parser)


def run(arguments: argparse.Namespace) -> int:
    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        raise InputError("Name the script to run, as in `tfmetal-compat run train.py`.")
    if arguments.stall_seconds is not None and arguments.restart is None:
        raise InputError("--stall-seconds needs --restart.")
    if arguments.is_module:
        command = commands.for_module(words)
    else:
        command = commands.for_path_or_name(words, os.environ)
    env = options.device_environment(arguments)
    if arguments.cpu:
        env[settings.DEVICE] = "cpu"
    restarts = arguments.restart or 0
    seconds = None if arguments.restart is None else arguments.stall_seconds or MIN_SECONDS
    for used in range(restarts + 1):
        ending = attempt.run_once(
            command, env, placement=arguments.placement, stall_seconds=seconds
        )
        if not ending.deserves_restart:
            break
        what = "stalled" if ending.stalled else workers.describe_exit(ending.code)
        if used < restarts:
            what += f"; restart {used + 1} of {restarts}"
        elif restarts:
            what += "; no restart is left"
        _say(f"tfmetal-compat: the script {what}.\n")
    if not (ending.reached or ending.stopped):
        _say(
            f"tfmetal-compat: warning: {words[0]} got no fixes: it started no Python of "
            f"{sys.prefix} that reads PYTHONPATH.\n"
        )
    if arguments.placement:
        _say(_placement(ending))
    if ending.code and not (ending.stopped or ending.stalled):
        _say(_hint(ending))
    if ending.code < 0:
        signals.die_of(-ending.code)
    return ending.code if ending.code >= 0 else 128 - ending.code


def _placement(ending: attempt.Attempt) -> str:
    from tfmetal_compat.report import placement

    if ending.placement is not None:
        return placement.as_text(ending.placement)
    cause = (
        "ended abruptly" if ending.code else "did not import TensorFlow, or skipped Python's exit"
    )
    return f"tfmetal-compat: no placement to report: the script {cause}.\n"


def _hint(ending: attempt.Attempt) -> str:
    from tfmetal_compat.doctor.explain import explain
    from tfmetal_compat.report.explanations import as_text

    fixes_on = settings.mode() != "off" and not settings.skipped_fixes()
    findings = [
        each for each in explain(ending.last_words, fixes_on=fixes_on) if not each.is_harmless
    ]
    if findings:
        return "\n" + as_text(findings)
    if ending.crashed and os.isatty(2):  # What it wrote went to the terminal alone.
        return "tfmetal-compat: paste the lines above into `tfmetal-compat doctor --explain`.\n"
    return ""


def _say(text: str) -> None:
    """A closed stream must not change the exit code."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            os.write(2, text.encode(sys.stderr.encoding, "backslashreplace"))
