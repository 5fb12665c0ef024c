"""Options that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterable

from tfmetal_compat._core import files, settings
from tfmetal_compat.errors import EXIT_BAD_INPUT, CompatError, InputError

MODEL_OPTIONS = ("data", "labels", "input_shape", "custom_objects", "allow_code", "max_unpacked")


def add_simulator_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--simulate", action="store_true", help="use the simulated METAL device (Linux)"
    )
    parser.add_argument(
        "--faults",
        metavar="A,B",
        help="the simulator's faults, or `none` (default: those reported for plugin 1.2.0)",
    )


def device_environment(arguments: argparse.Namespace) -> dict[str, str]:
    """The environment in which child processes see the device that the user asked for."""
    if not arguments.simulate:
        if arguments.faults is not None:
            raise InputError("--faults needs --simulate.")
        return dict(os.environ)
    from tfmetal_compat import simulator

    faults = None if arguments.faults is None else settings.split_names(arguments.faults)
    return simulator.environment(faults)


def report_path(text: str) -> str:
    """An argparse type. Give its results to `output.check_destinations` before the work."""
    path = files.expanded(text)
    if str(path).startswith("~") and len(path.parts) > 1 and not os.path.isdir(path.parts[0]):
        raise _NoSuchUser(f"Cannot write {text}: there is no user {path.parts[0][1:]!r}.")
    return text if text == "-" else str(path.absolute())


class _NoSuchUser(CompatError):
    """Not a ValueError, which argparse would bury under its usage text."""

    exit_code = EXIT_BAD_INPUT


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1e6:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def model_inputs(arguments: argparse.Namespace) -> list[str | None]:
    """The files that a command with a model reads."""
    return [arguments.model, arguments.data, arguments.labels, *(arguments.custom_objects or ())]


def script_words(arguments: argparse.Namespace, *model_only: str) -> list[str]:
    """The script and its own arguments. Empty if the command names a model, or nothing."""
    if not str(arguments.model).lower().endswith(".py"):
        if arguments.script_arguments:
            raise InputError("What follows `--` goes to a script, and none was named.")
        return []
    refuse(
        arguments,
        [*MODEL_OPTIONS, *model_only],
        "is for a model. A script's own options follow `--`",
    )
    path = files.expanded(arguments.model)
    if not path.is_file():
        raise InputError(f"The script {path} does not exist.")
    return [str(path), *arguments.script_arguments]


def refuse(arguments: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    """An option that would be ignored is an error."""
    for name in names:
        if getattr(arguments, name) not in (None, False, []):
            raise InputError(f"--{name.replace('_', '-')} {reason}.")


def add_json_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--json",
        metavar="PATH",
        type=report_path,
        help="write a JSON report; with `-` it is all that standard output holds",
    )
