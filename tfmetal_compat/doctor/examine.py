"""The table of checks, and the loop that runs them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Literal, NamedTuple

from tfmetal_compat.doctor import device, frameworks, packages, plugin, system, variables
from tfmetal_compat.doctor.results import Diagnosis
from tfmetal_compat.doctor.subject import Subject
from tfmetal_compat.errors import one_line


class Check(NamedTuple):
    name: str
    run: Callable[[Subject], Diagnosis]
    needs: Literal["files", "machine", "child"] = "files"


CHECKS = (
    Check("python", system.python),
    Check("macos", system.macos, "machine"),
    Check("chip", system.chip, "machine"),
    Check("tensorflow", packages.tensorflow),
    Check("plugin-version", plugin.version),
    Check("plugin-copies", plugin.copies),
    Check("plugin-file", plugin.file),
    Check("plugin-place", plugin.place, "machine"),
    Check("numpy", packages.numpy),
    Check("keras", packages.keras),
    Check("setuptools", packages.setuptools),
    Check("pyarrow", packages.pyarrow),
    Check("dependencies", packages.others),
    Check("legacy-keras", variables.legacy_keras, "machine"),
    Check("xla-flags", variables.xla_flags, "machine"),
    Check("cuda-visible-devices", variables.cuda_visible_devices, "machine"),
    Check("unused-variables", variables.unused, "machine"),
    Check("tensorflow-import", device.imports, "child"),
    Check("gpu", device.gpu, "child"),
    Check("known-faults", device.known_faults, "child"),
    Check("fixes", device.fixes, "child"),
    Check("kernel-route", device.kernel_route, "child"),
    Check("pytorch", frameworks.pytorch, "child"),
    Check("jax", frameworks.jax, "child"),
)


def examine(subject: Subject, *, quick: bool = False) -> Iterator[tuple[str, Diagnosis]]:
    """Each check's name and verdict, in order and as soon as it is known.

    With `quick`, no child process is started.
    """
    started = {}
    for check in CHECKS:
        if subject.is_files_only and check.needs != "files":
            yield check.name, Diagnosis("skipped", "Files alone do not tell.")
        elif check.needs != "child":
            yield check.name, _run(check, subject)
        elif quick:
            yield check.name, Diagnosis("skipped", "It needs a child process.")
        else:
            started[check.name] = _start(check, subject)
    for name, future in started.items():
        yield name, future.result()


def _start(check: Check, subject: Subject) -> Future[Diagnosis]:
    # Not an executor: Ctrl-C would have to wait for its threads. The children end with us.
    future: Future[Diagnosis] = Future()
    threading.Thread(target=lambda: future.set_result(_run(check, subject)), daemon=True).start()
    return future


def _run(check: Check, subject: Subject) -> Diagnosis:
    try:
        return check.run(subject)
    except Exception as error:
        message = f"The check itself crashed: {one_line(error)}"
        return Diagnosis("error", message, "tfmetal-compat doctor --markdown  # for a bug report")
