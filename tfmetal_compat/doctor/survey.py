"""All that a report from a Mac needs: the doctor's checks, each known fault, and the cures."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tfmetal_compat.doctor.examine import examine
from tfmetal_compat.doctor.results import Report
from tfmetal_compat.doctor.subject import Subject
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.parity.ops import reported


class Survey(NamedTuple):
    doctor: Report
    raw: dict[str, reported.Presence]
    with_fixes: dict[str, reported.Presence]
    defects: list[str]  # What is wrong with this package or with the installation.


def run(env: Mapping[str, str], progress: Callable[[str], object]) -> Survey:
    progress("the doctor's checks")
    subject = Subject(variables=env, timeout=300)
    doctor = Report(subject.describe(), dict(examine(subject)))
    defects = [check.message for check in doctor.checks.values() if check.status == "error"]
    try:
        progress("the known faults, on the raw GPU")
        raw = reported.find_faults(env, timeout=60)
        progress("the known faults, with the fixes")
        fixed = reported.find_faults(env, timeout=60, with_fixes=True)
    except UnavailableError as error:
        return Survey(doctor, {}, {}, [*defects, str(error)])
    for name, fault in reported.KNOWN.items():
        is_ours = fault.is_cured or raw[name].status == "absent"
        if is_ours and fixed[name].status == "present":
            defects.append(f"With the fixes on: {fault.symptom}. {fixed[name].detail}")
    return Survey(doctor, raw, fixed, defects)
