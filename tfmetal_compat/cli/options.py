"""Options that several commands share."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from tfmetal_compat._core import settings
from tfmetal_compat.errors import InputError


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
    """An argparse type that refuses an unwritable path before the work, not after it."""
    if text == "-":
        return text
    path = Path(text).expanduser().absolute()
    if os.path.isdir(path):
        raise argparse.ArgumentTypeError(f"{text!r} is a folder, not a file")
    parent = next(folder for folder in path.parents if os.path.exists(folder))
    writable = os.path.isdir(parent) and os.access(parent, os.W_OK)
    if not (writable or path.is_char_device() or path.is_fifo()):
        raise argparse.ArgumentTypeError(f"cannot write {text!r}: {parent} is no writable folder")
    return str(path)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json",
        metavar="PATH",
        type=report_path,
        help="write a JSON report; with `-` it is all that standard output holds",
    )
