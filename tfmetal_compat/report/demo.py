"""The demo in a terminal."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from tfmetal_compat.demo import TITLES, Comparison
from tfmetal_compat.demo.results import Attempt
from tfmetal_compat.report.output import printable

_PLOT_WIDTH, _PLOT_HEIGHT, _PLOT_RANGE = 27, 9, 1.1


def table(done: Sequence[Comparison]) -> Table:
    """Jobs that are not done yet stand as waiting."""
    grid = Table("", "without", "with import tfmetal_compat", box=box.SIMPLE_HEAD, show_edge=False)
    grid.columns[0].max_width = 14
    for column in grid.columns[1:]:
        column.width = _PLOT_WIDTH + 1
    for comparison in done:
        without = _verdict(comparison.without, right_as="not affected")
        grid.add_row(TITLES[comparison.job], without, _verdict(comparison.with_import, "right"))
        if comparison.without.curve or comparison.with_import.curve:
            grid.add_row("", plot(comparison.without), plot(comparison.with_import))
    for title in list(TITLES.values())[len(done) :]:
        grid.add_row(title, *[Text("waiting", "dim")] * 2)
    return grid


def _verdict(attempt: Attempt, right_as: str) -> Text:
    word = (right_as, "green") if attempt.is_right else (attempt.verdict.upper(), "bold red")
    return Text.assemble(word, "\n", printable(attempt.detail))


def plot(attempt: Attempt) -> Text:
    """The fit, as stars, over the sine, as dots."""
    if not attempt.curve:
        return Text()
    rows = [[" "] * _PLOT_WIDTH for _ in range(_PLOT_HEIGHT)]
    for column in range(_PLOT_WIDTH):
        share = column / (_PLOT_WIDTH - 1)
        fitted = attempt.curve[round(share * (len(attempt.curve) - 1))]
        for mark, value in ((".", math.sin((2 * share - 1) * math.pi)), ("*", fitted)):
            if math.isfinite(value):
                row = round((1 - value / _PLOT_RANGE) / 2 * (_PLOT_HEIGHT - 1))
                rows[min(max(row, 0), _PLOT_HEIGHT - 1)][column] = mark
    text = Text("\n".join("".join(row) for row in rows), "dim", no_wrap=True)
    text.highlight_words("*", "not dim " + ("green" if attempt.is_right else "red"))
    return text
