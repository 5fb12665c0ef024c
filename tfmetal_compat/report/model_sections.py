"""The parts of a parity report that only a model has."""

from __future__ import annotations

from collections.abc import Sequence

from tfmetal_compat.parity.model.results import Fallback, ModelReport, ScriptReport
from tfmetal_compat.parity.model.summary import some
from tfmetal_compat.parity.results import Report
from tfmetal_compat.report import layer_plot
from tfmetal_compat.report.sections import Section


def sections(report: Report) -> list[Section]:
    if not isinstance(report, ModelReport):
        return []
    unsupported = (result for result in report.results if result.status == "unsupported")
    refused = list(dict.fromkeys(result.layer or result.case for result in unsupported))
    notes = [f"The GPU could not be checked on {some(refused)}."] if refused else []
    if isinstance(report, ScriptReport) and report.ending:
        notes.append(report.ending)
    chains = (getattr(culprit, "layers", ()) for culprit in report.culprits)
    if across := [" + ".join(layers) for layers in chains if len(layers) > 1]:
        notes.append(f"The GPU fuses across layers: {some(across)}.")
    found = [
        Section("Error by layer", html=layer_plot.figure(report.layers)),
        Section("From end to end (information, not a verdict)", _end_to_end(report)),
        Section("Ops that fell back to the CPU", fallback_lines(report.fallbacks)),
        Section("Notes", [*notes, *report.notes]),
        Section("Not compared", report.unchecked),
    ]
    return [section for section in found if section.lines or section.html]


def fallback_lines(fallbacks: Sequence[Fallback]) -> list[str]:
    return [f"{item.op} ({item.count}) in {some(item.layers)}" for item in fallbacks]


def _end_to_end(report: ModelReport) -> list[str]:
    lines = [f"Data: {report.data}."] if report.data else []
    for item in report.class_changes:
        output = f" of {item.output}" * (len(report.class_changes) > 1)
        lines.append(
            f"{item.changed:,} of {item.total:,} predictions{output} change class on the GPU."
        )
    for step in dict.fromkeys(item.step for item in report.drift):
        parts = (f"{d.quantity} {_share(d.relative)}" for d in report.drift if d.step == step)
        when = "Drift" if step is None else f"Step {step}"
        lines.append(f"{when}: {', '.join(parts).replace('BatchNormalization', 'BN')}")
    return lines


def _share(value: float) -> str:
    return f"{value:.1%}" if 0.001 <= value < 100 else f"{value:.1g}"
