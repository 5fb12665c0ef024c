"""Recognized errors as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from tfmetal_compat.doctor.explain import Explanation


def as_text(explanations: Iterable[Explanation]) -> str:
    return "\n".join(map(_one, explanations))


def _one(found: Explanation) -> str:
    lines = [f'{found.name}: "{found.evidence}"']
    if found.is_harmless:
        lines.append(_paragraph("harmless:", found.cause))
    else:
        lines += [_paragraph("cause: ", found.cause), _paragraph("remedy:", found.remedy)]
    return "\n".join(lines) + "\n"


def _paragraph(label: str, text: str) -> str:
    return textwrap.fill(
        text,
        width=100,
        initial_indent=f"  {label} ",
        subsequent_indent=" " * (len(label) + 3),
        break_long_words=False,
        break_on_hyphens=False,
    )
