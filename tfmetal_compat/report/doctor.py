"""The doctor's report for a terminal, as JSON, and as Markdown."""

from __future__ import annotations

import os
import re
import textwrap
from typing import Any

from rich.console import Console
from rich.text import Text

from tfmetal_compat.doctor.results import Diagnosis, Report
from tfmetal_compat.report.output import printable

_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red", "skipped": "dim"}
_STATUS_WIDTH, _NAME_WIDTH = 8, 21
_INDENT = " " * (_STATUS_WIDTH + _NAME_WIDTH)
_SIMULATED = "Simulated: the GPU here is the simulator or the emulator, not a Mac's."


def print_heading(console: Console, report: Report) -> None:
    if report.simulated or report.emulated:
        console.print(Text(_SIMULATED, "bold"))


def print_check(console: Console, name: str, verdict: Diagnosis) -> None:
    lines = [_one_line(verdict.message)]
    if console.is_terminal and console.width > len(_INDENT) + 30:
        lines = textwrap.wrap(
            lines[0], console.width - len(_INDENT), break_long_words=False, break_on_hyphens=False
        )
    style = _STYLES[verdict.status]
    line = Text.assemble(
        (verdict.status.ljust(_STATUS_WIDTH), style),
        name.ljust(_NAME_WIDTH),
        (f"\n{_INDENT}".join(lines), style if verdict.status == "skipped" else ""),
    )
    console.print(line, soft_wrap=True)
    if verdict.remedy:  # Never wrapped, so that it can be copied whole.
        remedy = Text.assemble(" " * _STATUS_WIDTH, (printable(verdict.remedy), "bold cyan"))
        console.print(remedy, soft_wrap=True)


def summary(report: Report) -> str:
    counts = {"error": report.count("error"), "warning": report.count("warning")}
    parts = [f"{count} {status}{'s' * (count > 1)}" for status, count in counts.items() if count]
    return f"{', '.join(parts)}." if parts else "No problems found."


def as_json(report: Report) -> dict[str, Any]:
    return _masked(report.to_dict())


def as_markdown(report: Report) -> str:
    data = as_json(report)
    lines = ["### tfmetal-compat doctor", "", summary(report), ""]
    if report.simulated or report.emulated:
        lines += [f"**{_SIMULATED}**", ""]
    lines += ["| Environment | |", "|---|---|"]
    for key, value in data["environment"].items():
        if value:
            lines.append(
                f"| {key} | {cell(', '.join(value) if isinstance(value, list) else value)} |"
            )
    lines += ["", "| Check | Status | Message |", "|---|---|---|"]
    for check in data["checks"]:
        status = check["status"]
        status = f"**{status}**" if status in ("warning", "error") else status
        lines.append(f"| {check['name']} | {status} | {cell(check['message'])} |")
    for check in data["checks"]:
        if check["remedy"]:  # Nothing can close an indented block from within.
            lines += ["", f"Remedy for {check['name']}:", "", f"    {_one_line(check['remedy'])}"]
    return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))


def cell(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def _masked(value: object, is_command: bool = False) -> Any:
    """The same data with `~` for the home folder."""
    if isinstance(value, dict):
        return {key: _masked(item, key == "remedy") for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return masked_text(value, is_command) if isinstance(value, str) else value


def masked_text(text: str, is_command: bool = False) -> str:
    home = os.path.expanduser("~")
    paths = {home.rstrip("/"), os.path.realpath(home).rstrip("/")} - {""}
    for path in sorted(paths, key=len, reverse=True):
        if is_command:  # The shell expands no `~` between quotes.
            text = text.replace(f"'{path}/", "~/'")
        text = re.sub(rf"{re.escape(path)}(?![\w-]|\.\w)", "~", text)
    return text
