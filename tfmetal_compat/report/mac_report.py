"""The report of `mac-report`."""

from __future__ import annotations

from tfmetal_compat.doctor.survey import Survey
from tfmetal_compat.install import environment
from tfmetal_compat.parity.ops.reported import KNOWN
from tfmetal_compat.report import doctor

_NO_MAC = "This device is simulated or emulated, so this report confirms nothing."


def summary(survey: Survey) -> list[str]:
    present = [name for name, found in survey.raw.items() if found.status == "present"]
    lines = [_NO_MAC] if environment.is_a_stand_in(survey.doctor.environment) else []
    if survey.raw:
        lines.append(f"The raw GPU has {len(present)} of the {len(KNOWN)} known faults.")
    return [*lines, *(survey.defects or ["The import cures each fault that it is meant to."])]


def as_markdown(survey: Survey) -> str:
    lines = ["### tfmetal-compat mac-report", ""]
    lines += [f"- {doctor.cell(doctor.masked_text(line))}" for line in summary(survey)]
    lines += [
        "",
        "| Fault | Evidence so far | Raw GPU | With the import | Detail |",
        "|---" * 5 + "|",
    ]
    for name, raw in survey.raw.items():
        fault = KNOWN[name]
        evidence = "predicted" if fault.is_predicted else "reported"
        cells = f"{fault.symptom} ({name})", evidence, raw.status, survey.with_fixes[name].status
        texts = (doctor.cell(doctor.masked_text(text)) for text in (*cells, raw.detail))
        lines.append(f"| {' | '.join(texts)} |")
    return "\n".join([*lines, "", doctor.as_markdown(survey.doctor)])
