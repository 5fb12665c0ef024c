"""Recognized errors as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from tfmetal_compat.doctor.explain import Explanation


def as_text(findings: Iterable[Explanation]) -> str:
    return "\n".join(
        f'{finding.name}: "{finding.evidence}"\n'
        f"{_paragraph('cause: ', finding.cause)}\n{_paragraph('remedy:', finding.remedy)}\n"
        for finding in findings
    )


def _paragraph(label: str, text: str) -> str:
    return textwrap.fill(
        text,
        width=100,
        initial_indent=f"  {label} ",
        subsequent_indent=" " * (len(label) + 3),
        break_long_words=False,
        break_on_hyphens=False,
    )
