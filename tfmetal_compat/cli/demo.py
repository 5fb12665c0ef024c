"""Trains four reported failures without and with the import, and shows them side by side.

It uses this machine's METAL device if there is one, and otherwise the simulator.
"""

from __future__ import annotations

import argparse
import os
import sys

from rich.live import Live

from tfmetal_compat import demo
from tfmetal_compat._core import settings
from tfmetal_compat.cli import options
from tfmetal_compat.errors import EXIT_FINDINGS, EXIT_OK, UnavailableError
from tfmetal_compat.install import environment
from tfmetal_compat.report import demo as view
from tfmetal_compat.report.output import console

EXAMPLES = """\
examples:
  tfmetal-compat demo
  tfmetal-compat demo --simulate --faults none"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_simulator_options(parser)


def run(arguments: argparse.Namespace) -> int:
    environment.tensorflow_folder()  # Says so at once if there is none.
    if not arguments.simulate and not demo.has_metal_device(os.environ):
        if sys.platform != "linux":
            raise UnavailableError(
                "TensorFlow sees no METAL device here. `tfmetal-compat doctor` says why."
            )
        arguments.simulate = True
    env = options.device_environment(arguments)
    out, facts = console(), environment.describe()
    simulated = settings.SIMULATED_FAULTS in env
    device = "simulated METAL device (not a Mac)" if simulated else "this machine's METAL device"
    if facts["emulated"]:
        device = "emulated METAL device (not a Mac)"
    out.print(f"TensorFlow {facts['tensorflow']}, Keras {facts['keras']}, {device}\n")
    done: list[demo.Comparison] = []
    with Live(view.table(done), console=out, transient=True) as live:
        for comparison in demo.compare(env):
            done.append(comparison)
            live.update(view.table(done))
    out.print(view.table(done))
    right = sum(comparison.with_import.is_right for comparison in done)
    before = sum(comparison.without.is_right for comparison in done)
    out.print(f"\nRight: {before} of {len(done)} without the import, {right} with it.")
    if right == len(done):
        return EXIT_OK
    set_here = [f"{name}={env[name]}" for name in (settings.MODE, settings.SKIP) if env.get(name)]
    out.print(f"{' and '.join(set_here)} is set." if set_here else "Try `tfmetal-compat doctor`.")
    return EXIT_FINDINGS
