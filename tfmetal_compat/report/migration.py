"""A migration on the terminal."""

from __future__ import annotations

from rich.console import Console

from tfmetal_compat.migration.results import FAULTS, Migration
from tfmetal_compat.report.output import printable


def show(result: Migration, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(printable(text), style=style, soft_wrap=True)

    trained = f", as trained with Keras {result.keras_version}" if result.keras_version else ""
    say(f"{result.old}{trained}", "bold")
    if result.training:
        say(result.training)
    for change in result.changes:
        say(f"  {change.layer}: {FAULTS[change.fault]}")
    for note in result.notes:
        say(note)
    for name, error in result.errors.items():
        say(f"Compared with {name}: the largest error is {error:.1g} of the largest output.")
    for problem in result.problems:
        say(problem, "red")
    if result.written:
        say(f"Wrote {result.new}, which has these faults built in.", "bold green")
    elif result.problems:
        say(f"{result.new} was not written.", "bold red")
    else:
        say("The GPU computed this model right, so it needs no migration.", "bold green")
