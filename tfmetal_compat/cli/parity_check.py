"""Compares the GPU with the CPU, and names what it computes wrongly.

It checks a script as it runs, a saved model, or by default every op of the GPU.
"""

from __future__ import annotations

import argparse
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console

from tfmetal_compat._core import settings
from tfmetal_compat.cli import model_check, options
from tfmetal_compat.errors import EXIT_OK, InputError
from tfmetal_compat.fixes import culprit_record
from tfmetal_compat.install import environment
from tfmetal_compat.parity.repairing import repair
from tfmetal_compat.parity.results import SCHEMA, Report
from tfmetal_compat.report import model_sections, output, parity_html, parity_junit, parity_terminal

EXAMPLES = """\
examples:
  tfmetal-compat parity-check train.py --steps 100 -- --epochs 3
  tfmetal-compat parity-check --quick
  tfmetal-compat parity-check --op Conv2D --op Relu --html report.html
  tfmetal-compat parity-check --fix
  tfmetal-compat parity-check model.keras --data x.npy
  tfmetal-compat parity-check --simulate --faults scale:Exp --op Exp"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="SCRIPT.py | MODEL", help="check this, not the op suite")
    add("--op", action="append", default=[], metavar="NAME", help="check this op; may be repeated")
    add("--quick", action="store_true", help="float32 alone, and every reported fault")
    add("--with-fixes", action="store_true", help="check what a script gets after the import")
    add("--seed", type=options.whole_number, default=0, help="for the inputs (default: 0)")
    add(
        "--timeout", type=options.seconds, metavar="SECONDS", help="for one op's case (default: 20)"
    )
    options.add_simulator_options(parser)

    add = parser.add_argument_group("repair").add_mutually_exclusive_group().add_argument
    add("--fix", action="store_true", help="record the culprits for the import, and check again")
    add("--list-record", action="store_true", help="list what --fix recorded")
    add("--clear-record", action="store_true", help="forget what --fix recorded")

    reports = parser.add_argument_group("reports")
    options.add_json_option(reports)
    add = functools.partial(reports.add_argument, metavar="PATH", type=options.report_path)
    add("--junit", help="write JUnit XML")
    add("--html", help="write a self-contained page")
    add("--reproductions", metavar="DIR", type=_folder, help="write a script for each culprit")
    model_check.add_arguments(parser.add_argument_group("with MODEL"))


def run(arguments: argparse.Namespace) -> int:
    paths = [path for path in (arguments.json, arguments.junit, arguments.html) if path]
    output.check_destinations(paths, options.model_inputs(arguments))
    if arguments.reproductions:
        output.check_destinations([str(arguments.reproductions / ".new")])
    if arguments.model is not None and arguments.op:
        raise InputError("--op chooses from the op suite, so it cannot go with MODEL.")
    if arguments.model is None:
        reason = "needs a model, as in `parity-check model.keras --data x.npy`"
        options.refuse(arguments, [*options.MODEL_OPTIONS, "batch_size", "steps"], reason)
    script = options.script_words(arguments, "batch_size")
    screen = output.console(stderr="-" in paths)
    if arguments.list_record or arguments.clear_record:
        return _manage_record(arguments, screen)
    if arguments.op:  # A misspelt name is refused before the simulator is built.
        environment.tensorflow_folder()
        from tfmetal_compat.parity.ops import selection

        selection.cases_for(_ops(arguments))
    env = options.device_environment(arguments)

    def check(with_fixes: bool) -> Report:
        if not script:
            return _check(arguments, env, with_fixes)
        from tfmetal_compat.runner import script_check

        return script_check.check(
            script, env, with_fixes=with_fixes, steps=arguments.steps, output_to_errors="-" in paths
        )

    report = check(arguments.with_fixes)

    def show(latest: Report) -> None:
        nonlocal report
        report = latest
        if arguments.fix:
            report.extra.setdefault("recorded", [])
        parity_terminal.show(report, screen, model_sections.sections(report))
        if arguments.reproductions:
            _write_reproductions(report, arguments.reproductions, screen)

    def show_record(entries: Sequence[culprit_record.Entry]) -> None:
        screen.print("\nRecorded for this environment:", style="bold")
        parity_terminal.show_entries(entries, screen)
        screen.print()

    try:
        show(report)
        if arguments.fix:
            repair(report, lambda: check(True), env=env, on_record=show_record, on_report=show)
    finally:
        _write_reports(report, arguments)
    return report.exit_code


def _check(arguments: argparse.Namespace, env: Mapping[str, str], with_fixes: bool) -> Report:
    with parity_terminal.progress_bar() as progress:
        if arguments.model is not None:
            return model_check.check(arguments, env, with_fixes=with_fixes, progress=progress)
        environment.tensorflow_folder()
        from tfmetal_compat.parity.ops import runner, suite

        return suite.check_ops(
            _ops(arguments),
            quick=arguments.quick,
            with_fixes=with_fixes,
            seed=arguments.seed,
            timeout=arguments.timeout or runner.DEFAULT_TIMEOUT,
            env=env,
            progress=progress,
        )


def _manage_record(arguments: argparse.Namespace, screen: Console) -> int:
    env = options.device_environment(arguments)
    records = culprit_record.in_environment(env, "clear" if arguments.clear_record else "records")
    if not records:
        screen.print("Nothing is recorded for this environment.")
    for each in records:
        state = "Cleared" if arguments.clear_record else "In force" if each.applies else "Expired"
        made_on = f"TensorFlow {each.identity.get('tensorflow')} on {each.identity.get('chip')}"
        if each.identity.get("simulated"):
            made_on += f", SIMULATED with the faults {each.identity.get('simulated_faults')}"
        screen.print(output.printable(f"{state} ({made_on}):"), style="bold", soft_wrap=True)
        parity_terminal.show_entries(each.entries, screen)
    if arguments.json:
        head = {"schema": SCHEMA, "environment": environment.describe()}
        simulated = settings.SIMULATED_FAULTS in env
        listed = [asdict(each) for each in records]
        output.write_json(arguments.json, {**head, "simulated": simulated, "records": listed})
    return EXIT_OK


def _write_reports(report: Report, arguments: argparse.Namespace) -> None:
    if arguments.json:
        output.write_json(arguments.json, report.to_dict())
    if arguments.junit:
        output.write_report(arguments.junit, parity_junit.render(report))
    if arguments.html:
        page = parity_html.render(report, model_sections.sections(report))
        output.write_report(arguments.html, page)


def _write_reproductions(report: Report, folder: Path, screen: Console) -> None:
    scripts: dict[str, str] = {}
    for culprit in report.culprits:
        if culprit.reproduction in ("", *scripts.values()):
            continue
        name = re.sub(r"[^a-z0-9]+", "_", "_".join(["reproduce", *culprit.ops]).lower())[:100]
        while name in scripts:
            name += "_"
        scripts[name] = culprit.reproduction
    for name, text in scripts.items():
        output.write_reproduction(folder, name, text)
    if scripts:
        screen.print(output.printable(f"Reproductions are in {folder}"), soft_wrap=True)


def _ops(arguments: argparse.Namespace) -> list[str]:
    return [name for given in arguments.op for name in settings.split_names(given) or [given]]


def _folder(text: str) -> Path:
    return Path(options.report_path(str(Path(text, "reproduce.py")))).parent
