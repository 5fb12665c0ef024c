"""Checks of whether PyTorch and JAX see the GPU. They warn at most: TensorFlow needs neither."""

from __future__ import annotations

import re

from packaging.version import Version

from tfmetal_compat._process import workers
from tfmetal_compat.doctor.child import Sighting
from tfmetal_compat.doctor.results import Diagnosis
from tfmetal_compat.doctor.subject import Subject
from tfmetal_compat.install import remedies
from tfmetal_compat.install.distributions import parse_version


def pytorch(subject: Subject) -> Diagnosis:
    if not subject.can_find("torch"):
        return Diagnosis("skipped", "PyTorch is not installed.")
    seen = _ask(subject, "pytorch")
    remedy = remedies.install(subject.inventory, "--upgrade", "torch")
    # PyTorch blames the version of macOS whenever it finds no Metal device.
    needed = re.search(r"supported on macos (\d+\.\d+)", seen.problem.lower())
    macos = parse_version(subject.machine.macos or "")
    if needed and macos and macos < Version(needed[1]):
        remedy = remedies.NEWER_MACOS
    return _common_verdict(subject, "PyTorch", seen) or Diagnosis(
        "warning", f"PyTorch cannot use the GPU: {seen.problem}", remedy
    )


def jax(subject: Subject) -> Diagnosis:
    if not subject.can_find("jax"):
        return Diagnosis("skipped", "JAX is not installed.")
    inventory, seen = subject.inventory, _ask(subject, "jax")
    for variable in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        if not seen.device and subject.variables.get(variable, "").lower() == "cpu":
            return Diagnosis("warning", f"{variable} keeps JAX on the CPU.", f"unset {variable}")
    if inventory.find("jax-mps"):
        why, remedy = seen.problem, remedies.install(inventory, "--upgrade", "jax-mps")
    else:
        why = seen.problem if inventory.find("jax-metal") else "jax-metal is not installed."
        why += " Apple's jax-metal needs an old JAX; jax-mps follows the current one."
        remedy = remedies.install(inventory, *remedies.JAX_WITH_METAL)
    return _common_verdict(subject, "JAX", seen) or Diagnosis(
        "warning",
        f"JAX cannot use the GPU: {why}",
        remedy,
    )


def _ask(subject: Subject, function: str) -> Sighting:
    call = f"tfmetal_compat.doctor.child:{function}"
    outcome = workers.call(call, timeout=subject.timeout, env=subject.variables)
    return outcome.value if outcome.ok else Sighting(None, outcome.message.partition("\n")[0])


def _common_verdict(subject: Subject, name: str, seen: Sighting) -> Diagnosis | None:
    if seen.device:
        return Diagnosis("ok", f"{name} runs an op on the GPU ({seen.device}).")
    if subject.machine.is_under_rosetta:
        message = f"{name} cannot use the GPU from an Intel Python under Rosetta."
        return Diagnosis("warning", message, remedies.new_environment())
    if subject.machine.macos is None:
        message = f"{name} cannot use Apple's GPU, since this is not a Mac: {seen.problem}"
        return Diagnosis("warning", message, remedies.ANOTHER_MACHINE)
    return None
