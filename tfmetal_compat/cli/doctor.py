"""Says why this environment does not work, and gives the command that fixes it.

It never imports TensorFlow itself, so it works when TensorFlow does not. The exit code is 1 if a
check ends in an error or --explain recognizes one; warnings leave it at 0.
"""

from __future__ import annotations

import argparse
import os

from tfmetal_compat._core import files, notices
from tfmetal_compat.cli import options
from tfmetal_compat.doctor import logs
from tfmetal_compat.doctor.examine import examine
from tfmetal_compat.doctor.explain import explain
from tfmetal_compat.doctor.results import Diagnosis, Report
from tfmetal_compat.doctor.subject import TIMEOUT, Subject
from tfmetal_compat.errors import InputError
from tfmetal_compat.install import environment
from tfmetal_compat.install.sites import Inventory, site_folder
from tfmetal_compat.report import doctor as views
from tfmetal_compat.report import explanations, output

EXAMPLES = """\
examples:
  tfmetal-compat doctor
  tfmetal-compat doctor --markdown | pbcopy
  tfmetal-compat doctor --site-packages ~/project/.venv
  python train.py 2>&1 | tfmetal-compat doctor --explain"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument(
        "--site-packages",
        metavar="DIR",
        help="judge another environment from its files alone, as a Mac would load them",
    )
    subject.add_argument(
        "--explain",
        nargs="?",
        const="-",
        metavar="FILE",
        help="explain the errors in a traceback or a log (default: standard input)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="leave out the checks that need a child process"
    )
    parser.add_argument(
        "--retest", action="store_true", help="build and test the fixes' routes on this GPU again"
    )
    parser.add_argument(
        "--timeout",
        type=options.seconds,
        default=TIMEOUT,
        metavar="SECONDS",
        help="the time limit for each child process (default: %(default)g)",
    )
    options.add_json_option(parser)
    parser.add_argument(
        "--markdown",
        nargs="?",
        const="-",
        metavar="PATH",
        type=options.report_path,
        help="write Markdown for a bug report, home folder masked (default: standard output)",
    )
    options.add_simulator_options(parser)


def run(arguments: argparse.Namespace) -> int:
    log = "/dev/stdin" if arguments.explain == "-" else arguments.explain
    output.check_destinations([arguments.json, arguments.markdown], [log])
    runs_nothing = arguments.explain is not None or arguments.site_packages is not None
    if runs_nothing and (arguments.simulate or arguments.faults is not None):
        raise InputError("--explain and --site-packages run nothing, so they take no simulator.")
    if arguments.retest and (runs_nothing or arguments.quick):
        raise InputError(
            "--retest needs the GPU, so it cannot go with an option that runs nothing."
        )
    quiet = "-" in (arguments.json, arguments.markdown)
    if arguments.explain is None:
        report = _examine(arguments, quiet)
    else:
        report = _explain(arguments.explain, quiet)
    if arguments.json:
        output.write_json(arguments.json, views.as_json(report))
    if arguments.markdown:
        output.write_report(arguments.markdown, views.as_markdown(report))
    return report.exit_code


def _examine(arguments: argparse.Namespace, quiet: bool) -> Report:
    folder = None if arguments.site_packages is None else site_folder(arguments.site_packages)
    variables = options.device_environment(arguments)
    subject = Subject(
        Inventory(folder), variables, timeout=arguments.timeout, retest=arguments.retest
    )
    report = Report(subject.describe())
    console = output.console()
    console.quiet = quiet
    views.print_heading(console, report)
    for name, verdict in examine(subject, quick=arguments.quick):
        report.checks[name] = verdict
        views.print_check(console, name, verdict)
    console.print(f"\n{views.summary(report)}")
    return report


def _explain(source: str, quiet: bool) -> Report:
    name = "Standard input" if source == "-" else repr(source)
    log = _read(source, name)
    if not log.data.strip():
        raise InputError(f"{name} is empty. Errors go to standard error: pipe them with 2>&1.")
    findings = explain(log.data)
    has_error = not all(finding.is_harmless for finding in findings)
    if not log.is_whole:
        message = f"{name} is long, so {logs.PART_SEARCHED}."
        if not has_error:
            raise InputError(f"{message} They hold no known error. Pass the part around yours.")
        notices.inform(message)
    if not quiet:
        nothing = "No known error in this text. `tfmetal-compat doctor` checks the environment.\n"
        print(explanations.as_text(findings) + ("" if has_error else nothing), end="", flush=True)
    checks = {}
    for found in findings:
        message = f'"{found.evidence}": {found.cause}'
        harmless, error = (
            Diagnosis("ok", f"Harmless: {message}"),
            Diagnosis("error", message, found.remedy),
        )
        checks[found.name] = harmless if found.is_harmless else error
    return Report(environment.describe(), checks)


def _read(source: str, name: str) -> logs.Log:
    if source == "-" and os.isatty(0):
        notices.inform("paste the error, then press Ctrl-D on an empty line.")
    try:
        with open(os.dup(0) if source == "-" else files.expanded(source), "rb") as stream:
            return logs.read(stream, name)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from error
