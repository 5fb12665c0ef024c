"""A report in plain sentences, for an assertion's message and a callback's warning."""

from __future__ import annotations

from tfmetal_compat.parity.model.results import ModelReport, listed
from tfmetal_compat.parity.results import Culprit

_MOST_NAMES = 5
_CURES = {
    True: "`import tfmetal_compat` cures it.",
    False: "The import does not cure it; `tfmetal-compat parity-check --fix` sends it to the CPU.",
    None: "",
}


def explain(report: ModelReport) -> str:
    gpu = "The simulated GPU" if report.simulated else "The GPU"
    state = "with the fixes on" if report.with_fixes else "without the fixes"
    refused = [result for result in report.results if result.status == "unsupported"]
    if report.culprits:
        lines = [f"{gpu} computes {report.subject} wrongly, {state}."]
    elif refused:
        lines = [f"{gpu} cannot run {report.subject}, {state}: {refused[0].message}"]
    elif report.unchecked:
        lines = [f"Not all of {report.subject} was compared."]
    else:
        lines = [f"No floating-point op of {report.subject} ran on the GPU, so none was compared."]
    alike: dict[tuple[str, ...], list[Culprit]] = {}
    for culprit in report.culprits:
        alike.setdefault(culprit.ops, []).append(culprit)
    for culprits in alike.values():
        lines += _describe(culprits)
    if fallen := [fallback.op for fallback in report.fallbacks]:
        lines.append(f"These ops ran on the CPU: {', '.join(fallen)}.")
    return "\n".join(filter(None, [*lines, *report.unchecked, *report.notes, report.weights]))


def some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return listed(names if more <= 1 else [*names[:_MOST_NAMES], f"{more} more"])


def _describe(culprits: list[Culprit]) -> list[str]:
    first, layers = culprits[0], some([repr(culprit.layer) for culprit in culprits])
    fused = f", fused into {first.kernel}," if first.kernel else ""
    lines = [
        f"  {first.name or 'The graph'}{fused} of {layers}, {first.condition}: {first.message}."
    ]
    if worst := first.worst:
        gpu, cpu = (f"{v:.8g}" if isinstance(v, float) else v for v in (worst.device, worst.cpu))
        lines.append(
            f"    At {list(worst.index)} the GPU gives {gpu} and the CPU {cpu}; "
            f"rounding explains {worst.allowed:.2g}."
        )
    return lines + [f"    {cure}" for cure in [_CURES[first.cured]] if cure]
