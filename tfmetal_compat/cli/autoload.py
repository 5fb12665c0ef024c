"""Turns the fixes on for every Python process of this environment: notebooks, IDEs and servers.

`on` writes one file to site-packages, which imports tfmetal_compat just before TensorFlow.
TFMETAL_COMPAT=off still turns the fixes off for one process.
"""

from __future__ import annotations

import argparse
import sys

from tfmetal_compat._core import settings
from tfmetal_compat._process import autoload
from tfmetal_compat.errors import EXIT_FINDINGS, EXIT_OK, CompatError
from tfmetal_compat.report.output import console, printable
from tfmetal_compat.runner import reach

EXAMPLES = """\
examples:
  tfmetal-compat autoload on
  tfmetal-compat autoload status
  tfmetal-compat autoload off"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("on", "off", "status"), nargs="?", default="status")


def run(arguments: argparse.Namespace) -> int:
    return {"on": _turn_on, "off": _turn_off, "status": _status}[arguments.action]()


def _turn_on() -> int:
    path = autoload.write()
    problem = reach.autoload_problem()
    if problem:
        autoload.remove()
        raise CompatError(f"Autoload stays off, because {problem}.")
    _say(f"Autoload is on for {sys.prefix}: a new Python got the fixes without the import.")
    _say(f"Restart notebook kernels that are running. `autoload off` deletes {path}.")
    _mention_the_variable()
    return EXIT_OK


def _turn_off() -> int:
    deleted = autoload.remove()
    _say(f"Autoload is off for {sys.prefix}.")
    for path in deleted:
        _say(f"Deleted {path}.")
    return EXIT_OK


def _status() -> int:
    paths = autoload.files()
    if not paths:
        _say(f"Autoload is off for {sys.prefix}.")
        return EXIT_OK
    problem = reach.autoload_problem()
    if problem:
        _say(f"{paths[0]} exists, but {problem}. Run `tfmetal-compat autoload on` again.")
        return EXIT_FINDINGS
    _say(f"Autoload is on for {sys.prefix}, through {paths[0]}.")
    _mention_the_variable()
    return EXIT_OK


def _mention_the_variable() -> None:
    if settings.mode() == "off":
        _say(f"In this shell, {settings.MODE} turns the fixes off again.")


def _say(line: str) -> None:
    console().print(printable(line), soft_wrap=True)
