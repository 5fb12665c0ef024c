"""Checks that run TensorFlow, each in a child process with a time limit."""

from __future__ import annotations

import re
from typing import NamedTuple

from tfmetal_compat._core import settings
from tfmetal_compat._process import environments, workers
from tfmetal_compat.doctor import child
from tfmetal_compat.doctor.explain import explain
from tfmetal_compat.doctor.results import Diagnosis
from tfmetal_compat.doctor.subject import Subject
from tfmetal_compat.fixes.shim import Status
from tfmetal_compat.install import environment, remedies
from tfmetal_compat.install.sites import Plugin

_NO_TENSORFLOW = Diagnosis("skipped", "TensorFlow is not installed.")
_NEEDS_A_GPU = Diagnosis("skipped", "It needs a GPU that runs an op.")
_INSTALL_COMPILER = "xcode-select --install"
_FALLBACK_ROUTES = ("stock", "unfused")
_BY_CHOICE = re.compile("forced|TFMETAL_COMPAT_ROUTE|slower|no faster")


class _Stock(NamedTuple):
    """How TensorFlow fares without the fixes. A step is None if an earlier one rules it out."""

    imported: workers.Outcome
    listed: workers.Outcome | None = None
    ran: workers.Outcome | None = None


class _Fixed(NamedTuple):
    """The same with the fixes on."""

    started: workers.Outcome
    routed: workers.Outcome | None = None


def imports(subject: Subject) -> Diagnosis:
    stock = subject.shared(_stock)
    if stock is None:
        return _NO_TENSORFLOW
    outcome = stock.imported
    if outcome.ok:
        return Diagnosis("ok", f"TensorFlow {outcome.value} imports.")
    message = f"`import tensorflow` fails: {_first_line(outcome.message)}"
    if outcome.status == "timeout":
        return Diagnosis("error", message, _with_more_time(subject))
    text = f"{outcome.output}\n{outcome.message}"
    causes = " ".join(finding.cause for finding in explain(text)[:1] if not finding.is_harmless)
    return Diagnosis("error", f"{message} {causes}".strip(), _import_remedy(subject, text))


def gpu(subject: Subject) -> Diagnosis:
    stock = subject.shared(_stock)
    if stock is None or stock.listed is None:
        return Diagnosis("skipped", "It needs a TensorFlow that imports.")
    inventory = subject.inventory
    plugin = inventory.plugin
    remedy = (
        remedies.loadable_plugin(inventory, plugin) if plugin else remedies.working_pair(inventory)
    )
    if not stock.listed.ok:
        return Diagnosis(
            "error", f"Listing GPUs fails: {_first_line(stock.listed.message)}", remedy
        )
    if stock.ran is None:
        if plugin:
            return Diagnosis(
                "error", "The plugin is installed, yet TensorFlow lists no GPU.", remedy
            )
        if subject.is_for_mac:
            return Diagnosis("warning", "TensorFlow lists no GPU.", remedy)
        message = "TensorFlow lists no GPU. This is not a Mac, but the simulator can stand in."
        return Diagnosis("warning", message, "tfmetal-compat doctor --simulate")
    if stock.ran.ok and stock.ran.value.device:
        return Diagnosis("ok", f"The GPU ({stock.ran.value.device}) is listed and runs an op.")
    problem = stock.ran.value.problem if stock.ran.ok else _first_line(stock.ran.message)
    message = f"The GPU is listed, but fails at its first op: {problem}"
    return Diagnosis("error", message, _parity_check(subject, "--op MatMul"))


def fixes(subject: Subject) -> Diagnosis:
    fixed = subject.shared(_with_fixes)
    if fixed is None:
        return _NO_TENSORFLOW
    if not fixed.started.ok:
        if not _works(subject):
            return _NEEDS_A_GPU
        message = f"TensorFlow fails only with the fixes on: {_first_line(fixed.started.message)}"
        return Diagnosis("error", message, f"export {settings.MODE}=off")
    status = fixed.routed.value[0] if fixed.routed and fixed.routed.ok else fixed.started.value
    if not status["enabled"]:
        return Diagnosis(
            "warning", f"{settings.MODE} turns every fix off.", f"unset {settings.MODE}"
        )
    active = status["active"]
    message = f"These apply: {', '.join(active)}." if active else "None applies here."
    if "plugin-guard" in active and not status["metal_device"]:
        message += " After `import tfmetal_compat`, TensorFlow imports and trains on the CPU."
    skipped = [name for name, fix in status["fixes"].items() if fix["state"] == "off: skipped"]
    if skipped:
        message += f" {settings.SKIP} leaves out: {', '.join(skipped)}."
    return Diagnosis("ok", message)


def kernel_route(subject: Subject) -> Diagnosis:
    fixed = subject.shared(_with_fixes)
    if fixed is None or fixed.routed is None:
        routes = _routes(fixed.started.value) if fixed and fixed.started.ok else ""
        return (
            Diagnosis("ok", routes) if routes else Diagnosis("skipped", "No fix here has a route.")
        )
    outcome = fixed.routed
    if not outcome.ok and not _works(subject):
        return _NEEDS_A_GPU
    if outcome.status == "timeout":
        message = f"The one-time test of the routes gave {outcome.message}."
        return Diagnosis("warning", message, _with_more_time(subject))
    if not outcome.ok:
        message = f"With the fixes on, a dense layer fails: {_first_line(outcome.message)}"
        return Diagnosis("error", message, _parity_check(subject, "--fix"))
    status, is_right = outcome.value
    message = _routes(status)
    if not is_right:
        message = f"With the fixes on, a dense layer with a ReLU is still wrong. {message}"
        return Diagnosis("error", message.strip(), _parity_check(subject, "--fix"))
    retest = f"tfmetal-compat doctor --retest{_simulator_options(subject)}"
    if _INSTALL_COMPILER in message:
        return Diagnosis("warning", message, f"{_INSTALL_COMPILER} && {retest}")
    fallen = (fix for fix in status["fixes"].values() if fix.get("route") in _FALLBACK_ROUTES)
    if any(not _BY_CHOICE.search(str(fix["route_reason"])) for fix in fallen):
        return Diagnosis(
            "warning", f"Results are right, but slower than they could be. {message}", retest
        )
    return Diagnosis("ok", message or "A dense layer with a ReLU is right.")


def known_faults(subject: Subject) -> Diagnosis:
    if not _works(subject):
        return _NEEDS_A_GPU
    from tfmetal_compat.parity.ops import reported

    findings = reported.find_faults(subject.variables, timeout=subject.timeout, quick=True)
    present = [name for name, found in findings.items() if found.status == "present"]
    unchecked = [name for name, found in findings.items() if found.status == "unchecked"]
    note = f" Not checked: {', '.join(unchecked)}." if unchecked else ""
    if not present:
        if len(unchecked) == len(findings):
            return Diagnosis("skipped", note.strip())
        return Diagnosis("ok", f"None of the known faults shows on this GPU.{note}")
    remedy = f"tfmetal-compat run{_simulator_options(subject)} SCRIPT  # or: import tfmetal_compat"
    if not all(reported.KNOWN[name].is_cured for name in present):
        remedy = f"{_parity_check(subject, '--fix')} && {remedy}"
    listed = " ".join(f"{reported.KNOWN[name].symptom}." for name in present)
    return Diagnosis("warning", f"Without the fixes: {listed}{note}", remedy)


def _routes(status: Status) -> str:
    sentences = []
    for name, fix in status["fixes"].items():
        if fix["active"] and fix.get("route") not in (None, "untested"):
            sentences.append(f"{name}: {str(fix['route_reason']).rstrip('.')}.")
    return " ".join(sentences)


def _works(subject: Subject) -> bool:
    """Whether stock TensorFlow gets as far as running an op on a GPU."""
    stock = subject.shared(_stock)
    return stock is not None and stock.ran is not None and stock.ran.ok


def _stock(subject: Subject) -> _Stock | None:
    if not subject.can_find("tensorflow"):
        return None
    with workers.Worker(
        environments.for_child(subject.variables, fixes=None, **{settings.MODE: "off"})
    ) as worker:
        imported = _call(subject, worker, "import_tensorflow")
        listed = _call(subject, worker, "list_gpus") if imported.ok else None
        ran = _call(subject, worker, "tensorflow") if listed and listed.value else None
        return _Stock(imported, listed, ran)


def _with_fixes(subject: Subject) -> _Fixed | None:
    if not subject.can_find("tensorflow"):
        return None
    with workers.Worker(environments.for_child(subject.variables)) as worker:
        if subject.retest:
            _call(subject, worker, "forget_verdicts")
        started = _call(subject, worker, "status")
        if not started.ok or "activations" not in started.value["active"]:
            return _Fixed(started)
        return _Fixed(started, _call(subject, worker, "status_after_a_dense_layer"))


def _call(subject: Subject, worker: workers.Worker, function: str) -> workers.Outcome:
    return worker.call(f"{child.__name__}:{function}", timeout=subject.timeout)


def _with_more_time(subject: Subject) -> str:
    return f"tfmetal-compat doctor --timeout {subject.timeout * 5:g}{_simulator_options(subject)}"


def _import_remedy(subject: Subject, error: str) -> str:
    inventory = subject.inventory
    if "already registered" in error and len(inventory.plugins) > 1:
        return remedies.remove_copies(inventory, inventory.plugins[1:])
    culprit = next((each for each in inventory.plugins if str(each.path) in error), None)
    if culprit:
        return remedies.loadable_plugin(inventory, culprit)
    others = [Plugin(path, None) for path in environment.plugin_libraries() if str(path) in error]
    if others:
        return remedies.remove_copies(inventory, others)
    if inventory.tensorflow is None:
        return remedies.working_pair(inventory)
    # Asked for the same version again, pip puts its requirements right.
    return remedies.install(inventory, remedies.pinned(inventory.tensorflow))


def _parity_check(subject: Subject, options: str) -> str:
    return f"tfmetal-compat parity-check {options}{_simulator_options(subject)}"


def _simulator_options(subject: Subject) -> str:
    faults = subject.simulated_faults
    return "" if faults is None else f" --simulate --faults {','.join(faults) or 'none'}"


def _first_line(message: str) -> str:
    line = message.strip().partition("\n")[0].partition(" tried: ")[0]
    return line if line.endswith(".") else f"{line}."
