"""Checks of TensorFlow's own files, and of the packages that it requires."""

from __future__ import annotations

import contextlib

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from tfmetal_compat.doctor.results import Diagnosis
from tfmetal_compat.doctor.subject import Subject
from tfmetal_compat.install import remedies
from tfmetal_compat.install.distributions import Distribution, normalized, parse_version
from tfmetal_compat.install.sites import is_stub

_NO_TENSORFLOW = Diagnosis("skipped", "It needs TensorFlow's metadata.")
_ON_A_MAC = {
    "os_name": "posix",
    "sys_platform": "darwin",
    "platform_system": "Darwin",
    "platform_machine": "arm64",
}
_FIRST_WITHOUT_DISTUTILS = (2, 19)
_CLASH = (2, 20), (21,)  # Of TensorFlow and pyarrow.
# TensorFlow before this release fails with NumPy from that one on, whatever it declares.
_NUMPY_LIMITS = {(2, 18): "2", (2, 22, 2): "2.6"}


def tensorflow(subject: Subject) -> Diagnosis:
    inventory = subject.inventory
    found = inventory.tensorflow
    if found is None and subject.can_find("tensorflow"):
        message = "A `tensorflow` is on the path, but from no distribution that the doctor knows."
        return Diagnosis("warning", message, remedies.working_pair(inventory))
    if found is None:
        where = f" in {inventory.folder}" if subject.is_files_only else ""
        remedy = (
            remedies.working_pair(inventory)
            if subject.is_for_mac
            else remedies.install(inventory, "tensorflow")
        )
        return Diagnosis("error", f"TensorFlow is not installed{where}.", remedy)
    if len({each.version for each in inventory.tensorflows}) > 1:
        both = " and ".join(map(str, inventory.tensorflows))
        remedy = remedies.one_tensorflow(inventory)
        if all(is_stub(each) for each in inventory.tensorflows if each is not found):
            message = f"{both} are both installed. Only {found} holds code; the other misleads pip."
            return Diagnosis("warning", message, remedy)
        return Diagnosis(
            "error", f"{both} are both installed, under the one name `tensorflow`.", remedy
        )
    if "tensorflow/__init__.py" in found.files and not (found.site / "tensorflow").is_dir():
        message = f"{found} is listed as installed, but its files are gone."
        return Diagnosis("warning", message, remedies.reinstall(inventory, found))
    return Diagnosis("ok", f"{found}.")


def numpy(subject: Subject) -> Diagnosis:
    return _accepted(subject, "numpy")


def keras(subject: Subject) -> Diagnosis:
    return _accepted(subject, "keras")


def setuptools(subject: Subject) -> Diagnosis:
    inventory = subject.inventory
    python = parse_version(inventory.python or "")
    if inventory.tensorflow is None or python is None:
        return _NO_TENSORFLOW
    needs_it = (
        python.release >= (3, 12) and () < inventory.tensorflow.release < _FIRST_WITHOUT_DISTUTILS
    )
    if needs_it and not inventory.find("setuptools"):
        message = (
            f"{inventory.tensorflow} imports distutils, which on this Python needs setuptools."
        )
        return Diagnosis("error", message, remedies.install(inventory, "setuptools"))
    return Diagnosis("ok", "It is installed." if needs_it else "It is not needed here.")


def pyarrow(subject: Subject) -> Diagnosis:
    inventory = subject.inventory
    tensorflow, arrow = inventory.tensorflow, inventory.find("pyarrow")
    if tensorflow is None or arrow is None:
        return Diagnosis("skipped", "TensorFlow and pyarrow are not both installed.")
    if subject.is_for_mac and (tensorflow.release[:2], arrow.release[:1]) == _CLASH:
        message = f'{tensorflow} and {arrow} abort or hang in one process: "mutex lock failed".'
        return Diagnosis("error", message, remedies.install(inventory, remedies.SAFE_PYARROW))
    return Diagnosis("ok", f"{arrow} has no known clash with {tensorflow}.")


def others(subject: Subject) -> Diagnosis:
    """A warning at most: TensorFlow often works beside packages that it declares unfit."""
    inventory = subject.inventory
    if inventory.tensorflow is None:
        return _NO_TENSORFLOW
    unfit = {
        f"{name}{wanted}": installed
        for name, wanted in _requirements(subject, inventory.tensorflow).items()
        if name not in ("numpy", "keras") and not name.startswith("tensorflow-macos")
        if (installed := inventory.find(name)) and not _fits(installed, wanted)
    }
    if not unfit:
        return Diagnosis("ok", "No other package is outside the range that TensorFlow requires.")
    message = f"TensorFlow requires other versions of: {', '.join(map(str, unfit.values()))}."
    return Diagnosis("warning", message, remedies.install(inventory, *unfit))


def _accepted(subject: Subject, name: str) -> Diagnosis:
    inventory = subject.inventory
    tensorflow, installed = inventory.tensorflow, inventory.find(name)
    if tensorflow is None:
        return _NO_TENSORFLOW
    wanted = _requirements(subject, tensorflow).get(name)
    if wanted is None:
        return Diagnosis("skipped", f"{tensorflow} does not say which {name} it needs.")
    remedy = remedies.install(inventory, f"{name}{wanted}")
    if installed is None:
        return Diagnosis("warning", f"TensorFlow needs {name}, which is not installed.", remedy)
    if not _fits(installed, wanted):
        message = f"TensorFlow {tensorflow.version} rejects {installed}: it needs {name}{wanted}."
        return Diagnosis("error", message, remedy)
    return Diagnosis("ok", f"{installed} suits TensorFlow {tensorflow.version}.")


def _requirements(subject: Subject, tensorflow: Distribution) -> dict[str, SpecifierSet]:
    """What TensorFlow requires on the examined system, by name."""
    markers = {"extra": ""}
    if subject.is_files_only:
        markers.update(_ON_A_MAC)
        if subject.inventory.python:
            markers["python_version"] = subject.inventory.python
            markers["python_full_version"] = f"{subject.inventory.python}.0"
    found: dict[str, SpecifierSet] = {}
    for line in tensorflow.requires:
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(line)
            if requirement.marker is None or requirement.marker.evaluate(markers):
                name = normalized(requirement.name)
                found[name] = found.get(name, SpecifierSet()) & requirement.specifier
    if subject.inventory.find("numpy"):
        found.setdefault("numpy", SpecifierSet())
    for release, limit in _NUMPY_LIMITS.items():
        if () < tensorflow.release < release and limit in found.get("numpy", ()):
            found["numpy"] &= f"<{limit}"
    return found


def _fits(installed: Distribution, wanted: SpecifierSet) -> bool:
    version = parse_version(installed.version)
    return version is None or wanted.contains(version, prereleases=True)
