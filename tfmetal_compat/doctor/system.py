"""Checks of Python, macOS and the chip."""

from __future__ import annotations

from tfmetal_compat.doctor.results import Diagnosis
from tfmetal_compat.doctor.subject import Subject
from tfmetal_compat.install import environment, links, remedies
from tfmetal_compat.install.distributions import parse_version


def python(subject: Subject) -> Diagnosis:
    inventory = subject.inventory
    version = inventory.python
    name = f"Python {version}" if version else "This Python"
    problem = _wrong_build(subject, name)
    if problem:
        return Diagnosis("error", problem, remedies.new_environment())
    if version is None:
        return Diagnosis("skipped", "The files do not say which Python they are for.")
    if version in links.pythons():
        return Diagnosis("ok", f"{name} has a wheel of the Metal plugin.")
    if inventory.find(*environment.COMMUNITY_PLUGINS):
        return Diagnosis(
            "ok", f"{name} has no wheel of Apple's plugin, but the community's is here."
        )
    message = f"{name} has no wheel of tensorflow-metal: use {links.series_range(links.pythons())}."
    message += f" {remedies.OTHER_BACKENDS}"
    return Diagnosis(
        "error" if subject.is_for_mac else "warning", message, remedies.new_environment()
    )


def macos(subject: Subject) -> Diagnosis:
    version = subject.machine.macos
    if version is None:
        return Diagnosis("skipped", "This is not a Mac.")
    if version == "10.16":
        return Diagnosis(
            "warning",
            "This Python was built for an old macOS and is told that this one is 10.16, so pip may "
            "find no wheel of TensorFlow or the plugin.",
            "export SYSTEM_VERSION_COMPAT=0",
        )
    installed = subject.inventory.find(environment.APPLE_PLUGIN)
    known = installed and links.minimum_macos(installed.version)
    plugin = installed.version if installed and known else links.newest_working().plugin
    minimum = links.minimum_macos(plugin)
    have, need = parse_version(version), parse_version(minimum or "")
    if have and need and have < need:
        message = f"macOS {version} is too old: tensorflow-metal {plugin} needs {minimum}."
        return Diagnosis("error", message, remedies.NEWER_MACOS)
    return Diagnosis("ok", f"macOS {version}.")


def chip(subject: Subject) -> Diagnosis:
    machine = subject.machine
    if machine.macos is None:
        return Diagnosis("skipped", "This is not a Mac.")
    if machine.is_apple_silicon:
        return Diagnosis("ok", f"{machine.chip}.")
    return Diagnosis(
        "warning",
        f"{machine.chip} is not Apple silicon, and the version table covers nothing else.",
        remedies.ANOTHER_MACHINE,
    )


def _wrong_build(subject: Subject, name: str) -> str | None:
    if not subject.is_files_only:
        if subject.machine.is_under_rosetta:
            return f"{name} is an Intel build running under Rosetta, so it cannot use the GPU."
        return None
    platforms = {tag.rpartition("-")[2] for tag in subject.inventory.tags} - {"any"}
    for platform in sorted(platforms):
        if not platform.startswith("macosx"):
            return f"These wheels are for {platform}, and a Mac cannot load them."
        if not platform.endswith(("arm64", "universal2")):
            return f"{name} is an Intel build ({platform}), which Apple silicon runs under Rosetta."
    return None
