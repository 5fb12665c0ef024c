"""An SVG plot of each layer's error, on a logarithmic scale, against what rounding allows."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Sequence

from tfmetal_compat.parity.model.results import LayerError
from tfmetal_compat.report.output import printable

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM, _HEIGHT = 900, 84, 890, 14, 254, 360
_LOWEST, _HIGHEST = -3, 6  # Powers of ten. What lies beyond is drawn at the edge.
_TICKS = {-3: "\u22640.001", 0: "allowed", 3: "1,000", 6: "\u22651,000,000"}
_NAME_LENGTH, _NAME_SPACING = 20, 16
_GOOD, _BAD = "var(--good, #1a7f37)", "var(--bad, #cf222e)"
_MUTED, _LINE = "var(--muted, #6e7781)", "var(--line, #d0d7de)"
_CAPTION = (
    "Each layer's largest error on the CPU's inputs, as a multiple of what rounding allows: "
    "\u25cf forward, \u25c7 gradients. Above the dashed line is wrong."
)


def figure(layers: Sequence[LayerError]) -> str:
    layers = [layer for layer in layers if (layer.forward, layer.backward) != (None, None)]
    if not layers:
        return ""
    gap = (_RIGHT - _LEFT) / len(layers)
    places = [_LEFT + gap * (index + 0.5) for index in range(len(layers))]
    radius = min(max(gap / 2.5, 2), 4.5)
    marks = [mark for x, layer in zip(places, layers) for mark in _marks(x, layer, radius)]
    return (
        f'<figure style="margin:0"><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" font-size="12" '
        f'aria-label="Error by layer" style="width:100%;max-width:{_WIDTH}px;height:auto">'
        f"{''.join([*_grid(), *marks, *_names(places, layers)])}</svg>"
        f'<figcaption style="color:{_MUTED}">{_CAPTION}</figcaption></figure>'
    )


def _y(excess: float) -> float:
    power = math.log10(min(max(excess, 10.0**_LOWEST), 10.0**_HIGHEST))
    return _BOTTOM - (_BOTTOM - _TOP) * (power - _LOWEST) / (_HIGHEST - _LOWEST)


def _grid() -> Iterator[str]:
    for power, text in _TICKS.items():
        y = _y(10.0**power)
        stroke = f'stroke="{_LINE}"' if power else f'stroke="{_MUTED}" stroke-dasharray="5 4"'
        yield f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{y:.1f}" y2="{y:.1f}" {stroke}/>'
        place = f'x="{_LEFT - 8}" y="{y + 4:.1f}" text-anchor="end"'
        yield f'<text {place} fill="{_MUTED}">{text}</text>'


def _marks(x: float, layer: LayerError, radius: float) -> Iterator[str]:
    for side, excess in (("forward", layer.forward), ("gradients", layer.backward)):
        if excess is None:
            continue
        y, colour = _y(excess), _BAD if excess > 1 else _GOOD
        title = f"<title>{_text(layer.path)}, {side}: {excess:.3g}</title>"
        if side == "forward":
            place = f'cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}"'
            yield f'<circle {place} fill="{colour}">{title}</circle>'
        else:
            r = round(radius * 1.5, 1)
            outline = f"M{x:.1f} {y - r:.1f}l{r} {r}l-{r} {r}l-{r} -{r}z"
            yield f'<path d="{outline}" fill="transparent" stroke="{colour}">{title}</path>'


def _names(places: Sequence[float], layers: Sequence[LayerError]) -> Iterator[str]:
    """As many as fit, the wrong layers' first."""
    wrong = [max(layer.forward or 0, layer.backward or 0) > 1 for layer in layers]
    taken: list[float] = []
    for index in sorted(range(len(layers)), key=lambda index: not wrong[index]):
        x, name = places[index], layers[index].layer
        if all(abs(x - other) >= _NAME_SPACING for other in taken):
            taken.append(x)
            short = name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 1]}\u2026"
            yield (
                f'<text transform="translate({x + 3:.1f} {_BOTTOM + 16}) rotate(-45)" '
                f'text-anchor="end" fill="{_BAD if wrong[index] else _MUTED}">{_text(short)}</text>'
            )


def _text(text: str) -> str:
    return html.escape(printable(text))
