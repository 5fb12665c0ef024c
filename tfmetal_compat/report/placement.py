"""The report of `run --placement`."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from tfmetal_compat.report.output import printable

if TYPE_CHECKING:
    from tfmetal_compat.runner.placement import Placement

_WIDTH = 100


def as_text(placement: Placement) -> str:
    gpu, cpu = placement["gpu"], placement["cpu"]
    on_cpu = sum(sum(ops.values()) for ops in cpu.values())
    device = " on the simulated device" if placement["simulated"] else ""
    lines = ["", f"Placement{device} (an op counts once; datasets, saving and text are left out)"]
    lines += ["", f"On the GPU: {sum(gpu.values())}", *_listed(gpu, 2)]
    lines += ["", f"On the CPU: {on_cpu}"]
    for reason, ops in cpu.items():
        lines += [f"  {reason}:", *_listed(ops, 4)]
    lines += ["", "Fixes fired (eager calls, and ops in each traced function):"]
    lines += _fixes(placement["fixes"]) or [
        "  none applies here" if placement["enabled"] else "  the fixes are off"
    ]
    lines += [f"  {reason}" for reason in placement["declined"]]
    return printable("\n".join(lines)) + "\n"


def _listed(counts: dict[str, int], indent: int) -> list[str]:
    text = " ".join(f"{name}\0{count}," for name, count in counts.items()).rstrip(",")
    return [line.replace("\0", " ") for line in _wrapped(text, indent)]


def _wrapped(text: str, indent: int) -> list[str]:
    lines = textwrap.wrap(text, _WIDTH - indent, break_on_hyphens=False)
    return [" " * indent + line for line in lines]


def _fixes(fixes: dict[str, dict[str, object]]) -> list[str]:
    lines, unused = [], []
    for name, fix in fixes.items():
        has_route = fix.get("route") not in (None, "untested")
        route = f"  route {fix['route']}: {fix.get('route_reason')}" if has_route else ""
        if fix["fired"] or route:
            lines.append(f"  {name:<17}{fix['fired']:>6}{route}")
        else:
            unused.append(name)
    if unused:
        lines += _wrapped(f"on, but replaced no op: {', '.join(unused)}", 2)
    return lines
