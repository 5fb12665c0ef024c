"""A parity report on one screen, and the progress bar before it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from tfmetal_compat.fixes.culprit_record import ROUTES, Entry
from tfmetal_compat.parity.results import Culprit, Report
from tfmetal_compat.report import parity_text as words
from tfmetal_compat.report.output import console, printable
from tfmetal_compat.report.sections import Section

_MOST_IN_FULL = 4
_MOST_LINES = 12
_MOST_LAYERS = 6


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int, str], None]]:
    """Draws on standard error, if that is a terminal."""
    screen = console(stderr=True)
    columns = (
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    with bars.Progress(
        *columns, console=screen, transient=True, disable=not screen.is_terminal
    ) as bar:
        task = bar.add_task("starting TensorFlow", total=None)
        yield lambda done, total, label: bar.update(
            task, completed=done, total=total, description=printable(label)
        )


def show(report: Report, screen: Console, sections: Sequence[Section] = ()) -> None:
    _say(screen, words.heading(report), "bold")
    _say(screen, words.setting(report), "dim", one_line=True)
    _say(screen, words.tally(report))
    groups = words.grouped(report.culprits)
    if len(groups) <= _MOST_IN_FULL:
        for group in groups:
            _show_in_full(group, screen)
    else:
        _show_briefly(groups, screen)
    for section in sections:
        if section.lines:
            _say(screen, f"\n{section.title}", "bold")
        for line in section.lines:
            _say(screen, line, indent=2)
    if known := words.known_faults(report):
        _say(screen, "\nKnown faults whose cases failed", "bold")
        for line in known:
            _say(screen, line, indent=2)
    screen.print()
    if report.uncovered:
        _say(screen, f"No case reaches: {', '.join(report.uncovered)}", "yellow")
    _say(screen, words.verdict(report), "bold green" if report.ok else "bold red")
    for text in filter(None, (words.advice(report), words.last_word(report))):
        _say(screen, text)


def show_entries(entries: Sequence[Entry], screen: Console) -> None:
    for entry in entries:
        _say(screen, f"{entry.name}: {ROUTES[entry.route]}", indent=2)


def _show_in_full(group: Sequence[Culprit], screen: Console) -> None:
    culprit = group[0]
    screen.print()
    line = Text(printable(words.title(group, _MOST_LAYERS)), "bold red")
    line.append(f": {words.STATUS_WORDS[culprit.status]}", "not bold default")
    if words.cure(culprit):
        line.append(f"; {words.cure(culprit)}", "not bold green" if culprit.cured else "yellow")
    _print(screen, line)
    detail = culprit.message
    if culprit.worst:
        _, _, inputs = detail.partition("; the worst has ")
        detail = f"worst: {words.element(culprit.worst)}{inputs and f', for {inputs}'}"
    for text in filter(None, (*words.places(group)[:_MOST_LAYERS], culprit.condition, detail)):
        _say(screen, text, indent=2)


def _show_briefly(groups: Sequence[Sequence[Culprit]], screen: Console) -> None:
    screen.print()
    for group in groups[:_MOST_LINES]:
        culprit, name = group[0], words.title(group, most_layers=1)
        facts = [words.STATUS_WORDS[culprit.status], "cured" * bool(culprit.cured)]
        if culprit.worst:
            values = map(words.number, (culprit.worst.device, culprit.worst.cpu))
            facts[0] = "GPU {}, CPU {}".format(*values)
        line = Text(printable(name), "bold red")
        rest = "; ".join(filter(None, [*words.places(group)[:1], *facts, culprit.condition]))
        line.append(f"  {printable(rest)}", "not bold default")
        _print(screen, line, one_line=True)
    others = [group[0].name for group in groups[_MOST_LINES:]]
    if others:
        _say(screen, f"and {', '.join(others)}", "bold red")
    _say(screen, "--html PATH gives each in full.", "dim")


def _say(
    screen: Console, text: str, style: str = "", indent: int = 0, one_line: bool = False
) -> None:
    _print(screen, Text(" " * indent + printable(text), style), one_line)


def _print(screen: Console, line: Text, one_line: bool = False) -> None:
    """A file or a pipe gets whole lines."""
    if one_line and screen.is_terminal:
        line.truncate(screen.width, overflow="ellipsis")
    screen.print(line, soft_wrap=True)
