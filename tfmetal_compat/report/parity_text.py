"""The sentences that every view of a parity report shares."""

from __future__ import annotations

from collections.abc import Sequence

from tfmetal_compat.parity.model.results import LayerCulprit, ModelReport, ScriptReport
from tfmetal_compat.parity.ops.reported import KNOWN
from tfmetal_compat.parity.results import Culprit, Element, Report
from tfmetal_compat.simulator.faults import DEFAULT_FAULTS

STATUS_WORDS = {
    "crash": "aborts",
    "timeout": "hangs",
    "error": "raises",
    "mismatch": "wrong values",
    "pass": "agree",
    "cpu": "ran on the CPU",
    "unsupported": "unsupported",
}
_COUNT_WORDS = {**STATUS_WORDS, "crash": "aborted", "timeout": "hung", "error": "raised"}
_CURES = {True: "the import cures it", False: "the import does not cure it", None: ""}


def heading(report: Report) -> str:
    device = "SIMULATED METAL device" if report.simulated else "GPU"
    if report.emulated:
        device = "EMULATED METAL device"
    state = "with the fixes on" if report.with_fixes else "raw"
    return f"{device}, {state}: {report.subject}"


def setting(report: Report) -> str:
    facts = report.environment
    parts = [facts.get("chip"), f"TensorFlow {facts.get('tensorflow')}"]
    if report.emulated:
        parts.append(f"the code of tensorflow-metal {facts['emulated']}, not on a Mac")
    elif report.simulated:
        faults = facts["simulated_faults"]
        is_default = set(faults) == set(DEFAULT_FAULTS)
        parts.append(f"faults: {'default' if is_default else ', '.join(faults) or 'none'}")
    elif facts.get("tensorflow_metal"):
        parts.append(f"tensorflow-metal {facts['tensorflow_metal']}")
    return ", ".join(filter(None, parts))


def tally(report: Report) -> str:
    words = {**_COUNT_WORDS, "mismatch": "wrong"}
    counts = sorted(report.counts.items(), key=lambda item: item[0] != "pass")
    parts = [f"{count:,} {words[status]}" for status, count in counts if count]
    parts += [f"{len(report.skipped):,} skipped"] * bool(report.skipped)
    total = f"{count_of(len(report.results), 'case')} in {report.seconds:.0f} s"
    return f"{total}: {', '.join(parts)}" if parts else total


def verdict(report: Report) -> str:
    found = count_of(len(report.culprits), "culprit")
    if report.interrupted:
        return f"Interrupted. This report is partial: {found} so far."
    if isinstance(report, ScriptReport):
        return _script_verdict(report, found)
    if report.culprits:
        return f"{found}."
    if isinstance(report, ModelReport) and report.unchecked:
        return "No verdict: a part could not be compared."
    if report.ok:
        return "No culprit: all that was checked agrees with the CPU."
    return "Nothing was checked: no case ran on the GPU."


def _script_verdict(report: ScriptReport, found: str) -> str:
    if report.culprits:
        return f"{found}. The results of this run cannot be trusted."
    if report.unchecked:
        return "No verdict: a part could not be compared, so this run's results are not confirmed."
    if not report.ok:
        return "Nothing was checked: the script computed nothing on the GPU."
    reach = f", the last at step {report.last_checked_step:,}" if report.steps else ""
    return f"No culprit in the calls that were checked{reach}. This run's results can be trusted."


def advice(report: Report) -> str:
    if not report.culprits or report.interrupted:
        return ""
    if all(culprit.cured for culprit in report.culprits):
        return "Add `import tfmetal_compat` to your script: it makes the GPU compute these right."
    if report.extra.get("recorded") or not any(culprit.ops for culprit in report.culprits):
        return "--fix has no route around these. Avoid them, or use `tfmetal-compat run --cpu`."
    if "recorded" in report.extra:
        return ""  # The record follows.
    return "Run this again with --fix, and `import tfmetal_compat` will route around them."


def known_faults(report: Report) -> list[str]:
    names = {name for culprit in report.culprits for name in culprit.faults}
    return [f"{fault.symptom}." for name, fault in KNOWN.items() if name in names]


def last_word(report: Report) -> str:
    """What the findings mean for weights that are already trained."""
    return report.weights if isinstance(report, ModelReport) else ""


def places(group: Sequence[Culprit]) -> list[str]:
    """Where in a script these culprits are."""
    found = (culprit for culprit in group if isinstance(culprit, LayerCulprit) and culprit.source)
    return list(dict.fromkeys(f"{each.source}, from step {each.step:,}" for each in found))


def grouped(culprits: Sequence[Culprit]) -> list[list[Culprit]]:
    """One wrong op can be the culprit in many of a model's layers."""
    groups: dict[object, list[Culprit]] = {}
    for culprit in culprits:
        groups.setdefault((culprit.ops, culprit.status, culprit.cured), []).append(culprit)
    return list(groups.values())


def title(group: Sequence[Culprit], most_layers: int | None = None) -> str:
    first = group[0]
    name = first.name or "the whole graph"
    name += f" (fused as {first.kernel})" if first.kernel else ""
    layers = [culprit.layer for culprit in group if culprit.layer]
    if layers:
        name += f" in layer{'s' * (len(layers) > 1)} {', '.join(layers[:most_layers])}"
    hidden = layers[most_layers:] if most_layers else []
    return f"{name} and {len(hidden)} more" if hidden else name


def cure(culprit: Culprit) -> str:
    return _CURES[culprit.cured]


def element(worst: Element) -> str:
    place = f"{worst.output or 'value'} at {list(worst.index)}"
    return f"{place}: GPU {number(worst.device)}, CPU {number(worst.cpu)}"


def number(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
