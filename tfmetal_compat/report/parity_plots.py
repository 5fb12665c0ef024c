"""The error plots of a parity report, as inline SVG on a logarithmic axis."""

from __future__ import annotations

import html
import math
from collections import Counter
from collections.abc import Sequence

from tfmetal_compat.parity.results import Result
from tfmetal_compat.report.output import printable

_LEFT, _WIDTH = 290, 640
_LOWEST, _HIGHEST = -4, 6  # Powers of ten. What lies beyond is drawn at the edge.
_BINS_PER_DECADE = 3
_OPS_SHOWN = 24
_ROW = 20


def escape(text: str) -> str:
    return html.escape(printable(text))


def histogram(results: Sequence[Result]) -> str:
    """How many cases have each size of error."""
    counts = Counter(_bin(result) for result in results)
    height, top = 130, math.log10(max(counts.values())) + 0.3
    width = _WIDTH / (_HIGHEST - _LOWEST) / _BINS_PER_DECADE
    shapes = [f'<text x="{_LEFT - 12}" y="{height / 2}" text-anchor="end">cases</text>']
    for step, count in sorted(counts.items()):
        x = _x(step / _BINS_PER_DECADE)
        size = (height - 30) * (math.log10(count) + 0.3) / top
        shapes.append(
            f'<rect x="{x + 1:.1f}" y="{height - size:.1f}" width="{width - 2:.1f}" '
            f'height="{size:.1f}" fill="{_colour(step >= 0)}"/>'
            f'<text x="{x + width / 2:.1f}" y="{height - size - 3:.1f}" text-anchor="middle" '
            f'style="font-size:9px">{count}</text>'
        )
    return _figure("Cases by their error", height, shapes)


def worst_ops(results: Sequence[Result]) -> str:
    """A row for each of the ops with the largest errors, and a dot for each of its cases."""
    rows: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: -(result.excess or 0)):
        rows.setdefault(" + ".join(result.ops), []).append(result)
    shapes = []
    shown = list(rows.items())[:_OPS_SHOWN]
    for number, (name, cases) in enumerate(shown):
        y = 24 + _ROW * number
        label = name if len(name) <= 42 else f"{name[:39]}..."
        shapes.append(
            f'<text x="{_LEFT - 12}" y="{y + 4}" text-anchor="end">{escape(label)}</text>'
        )
        for x, case in {round(_x(_exponent(case))): case for case in cases}.items():
            shapes.append(
                f'<circle cx="{x}" cy="{y}" r="3.5" fill="{_colour(case.failed)}" opacity="0.7">'
                f"<title>{escape(case.case)}: {case.excess:.3g}</title></circle>"
            )
    return _figure("The ops with the largest errors", 18 + _ROW * len(shown), shapes)


def _figure(label: str, height: int, shapes: list[str]) -> str:
    axis = []
    for power in range(_LOWEST, _HIGHEST + 1):
        x, colour = _x(power), "var(--line)" if power else "var(--ink)"
        edge = {_LOWEST: "&#8804;", _HIGHEST: "&#8805;"}.get(power, "")
        axis.append(
            f'<path d="M{x:.0f} 12V{height}" stroke="{colour}"/>'
            f'<text x="{x:.0f}" y="{height + 16}" text-anchor="middle">'
            f"{edge}{f'1e{power}' if power else 'limit'}</text>"
        )
    box = f"0 0 {_LEFT + _WIDTH + 30} {height + 26}"
    return f'<svg viewBox="{box}" role="img" aria-label="{label}">{"".join(axis + shapes)}</svg>'


def _exponent(result: Result) -> float:
    return math.log10(min(max(result.excess or 0, 10.0**_LOWEST), 10.0**_HIGHEST))


def _bin(result: Result) -> int:
    step = min(math.floor(_exponent(result) * _BINS_PER_DECADE), _HIGHEST * _BINS_PER_DECADE - 1)
    return step if result.failed else min(step, -1)


def _x(exponent: float) -> float:
    return _LEFT + _WIDTH * (exponent - _LOWEST) / (_HIGHEST - _LOWEST)


def _colour(wrong: bool) -> str:
    return "var(--bad)" if wrong else "var(--good)"
