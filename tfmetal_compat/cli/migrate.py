"""Writes a model that computes on any machine what OLD computed on the faulty GPU.

Use it for a model that was trained on a Mac without the import. It needs no GPU, and never
changes OLD. The exit code is 1 if NEW is needed and was not written.
"""

from __future__ import annotations

import argparse

from tfmetal_compat._core import files, settings
from tfmetal_compat._process import environments, workers
from tfmetal_compat.cli import model_options, options
from tfmetal_compat.errors import InputError, UnavailableError
from tfmetal_compat.migration.results import Options
from tfmetal_compat.report import migration, output

EXAMPLES = """\
examples:
  tfmetal-compat migrate old.keras new.keras
  tfmetal-compat migrate old.h5 new.keras --data x.npy --labels y.npy
  tfmetal-compat migrate old_saved_model new_saved_model --data x.npy --outputs from_mac.npy"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="OLD", help="a .keras or .h5 file, or a SavedModel")
    add("new", metavar="NEW", help="NAME.keras, NAME.h5, or any other name for a SavedModel")
    model_options.add_arguments(parser)
    add("--outputs", metavar="FILE", help="what OLD predicted for --data on the Mac, to verify NEW")
    add("--keras-version", metavar="X.Y", help="the Keras that trained OLD (default: the file's)")
    add("--only-recurrent", action="store_true", help="OLD kept its ReLUs, as with release 0.1.0")
    add("--force", action="store_true", help="also rewrite weights that seem healthy")
    options.add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    new = files.expanded(arguments.new)
    output.check_destinations(
        [arguments.json], [*options.model_inputs(arguments), arguments.outputs]
    )
    if arguments.json == str(new.absolute()):
        raise InputError("NEW and the report need different paths.")
    source = model_options.source(arguments)
    source.check_files()
    call = "tfmetal_compat.migration.session:run", source, new, arguments.outputs
    env = environments.for_child(None, fixes=False, **{settings.DEVICE: "cpu"})
    with output.console(stderr=True).status("migrating"):
        outcome = workers.call(
            *call,
            Options(arguments.keras_version, arguments.force, arguments.only_recurrent),
            timeout=None,
            env=env,
        )
    if not outcome.ok:
        raise outcome.error or UnavailableError(f"The migration failed: {outcome.message}")
    try:
        migration.show(outcome.value, output.console(stderr=arguments.json == "-"))
    finally:
        if arguments.json:
            output.write_json(arguments.json, outcome.value.to_dict())
    return int(outcome.value.exit_code)
