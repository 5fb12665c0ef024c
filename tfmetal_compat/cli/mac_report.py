"""Tests this Mac for each known fault of the plugin, and writes a report to attach to an issue.

Most of those faults are predictions from emulation, and such reports are what confirms them.
It takes a few minutes, and sends nothing anywhere. Faults of the raw GPU leave the exit code at
0; it is 1 if something is still wrong that the import is meant to cure.
"""

from __future__ import annotations

import argparse

from tfmetal_compat.cli import options
from tfmetal_compat.doctor import survey
from tfmetal_compat.errors import EXIT_FINDINGS, EXIT_OK
from tfmetal_compat.report import mac_report, output

EXAMPLES = """\
examples:
  tfmetal-compat mac-report
  tfmetal-compat mac-report - | pbcopy"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        default="mac-report.md",
        type=options.report_path,
        metavar="PATH",
        help="where to write the Markdown, home folder masked (default: %(default)s)",
    )
    options.add_simulator_options(parser)


def run(arguments: argparse.Namespace) -> int:
    output.check_destinations([arguments.path])
    env, screen = (
        options.device_environment(arguments),
        output.console(stderr=arguments.path == "-"),
    )
    with output.console(stderr=True).status("starting") as status:
        found = survey.run(env, status.update)
    output.write_report(arguments.path, mac_report.as_markdown(found))
    for line in mac_report.summary(found):
        screen.print(output.printable(line), soft_wrap=True)
    if arguments.path != "-":
        screen.print(
            output.printable(f"Please attach {arguments.path} to an issue."), soft_wrap=True
        )
    return EXIT_FINDINGS if found.defects else EXIT_OK
