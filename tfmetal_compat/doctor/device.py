"""Checks that run TensorFlow, each in a child process with a time limit."""

from __future__ import annotations

from typing import NamedTuple

from tfmetal_compat import isolation, settings
from tfmetal_compat.doctor.explain import explain
from tfmetal_compat.doctor.results import Verdict
from tfmetal_compat.doctor.subject import Subject
from tfmetal_compat.inventory import remedies

_TRIALS = "tfmetal_compat.doctor.trials"
_NO_TENSORFLOW = Verdict("skipped", "TensorFlow is not installed.")
_PARITY_CHECK = "tfmetal-compat parity-check"


class _Stock(NamedTuple):
    """How TensorFlow fares without the fixes. A step is None if an earlier one rules it out."""

    imported: isolation.Outcome
    listed: isolation.Outcome | None = None
    ran: isolation.Outcome | None = None


def imports(subject: Subject) -> Verdict:
    stock = subject.shared(_stock)
    if stock is None:
        return _NO_TENSORFLOW
    outcome = stock.imported
    if outcome.ok:
        return Verdict("ok", f"TensorFlow {outcome.value} imports.")
    message = f"`import tensorflow` fails: {_first_line(outcome.message)}"
    if outcome.status == "timeout":
        return Verdict("error", message, f"tfmetal-compat doctor --timeout {subject.timeout * 5:g}")
    text = f"{outcome.output}\n{outcome.message}"
    causes = " ".join(finding.cause for finding in explain(text)[:1])
    return Verdict("error", f"{message} {causes}".strip(), _import_remedy(subject, text))


def gpu(subject: Subject) -> Verdict:
    stock = subject.shared(_stock)
    if stock is None or stock.listed is None:
        return Verdict("skipped", "It needs a TensorFlow that imports.")
    inventory = subject.inventory
    plugin = inventory.plugin
    remedy = remedies.loadable_plugin(inventory, plugin) if plugin else ""
    if not stock.listed.ok:
        return Verdict("error", f"Listing GPUs fails: {_first_line(stock.listed.message)}", remedy)
    if stock.ran is None:
        if plugin:
            return Verdict("error", "The plugin is installed, yet TensorFlow lists no GPU.", remedy)
        if subject.is_for_mac:
            return Verdict("warning", "TensorFlow lists no GPU.", remedies.working_pair(inventory))
        message = "TensorFlow lists no GPU. This is not a Mac, but the simulator can stand in."
        return Verdict("warning", message, "tfmetal-compat doctor --simulate")
    if stock.ran.ok and stock.ran.value.device:
        return Verdict("ok", f"The GPU ({stock.ran.value.device}) is listed and runs an op.")
    problem = stock.ran.value.problem if stock.ran.ok else _first_line(stock.ran.message)
    message = f"The GPU is listed, but fails at its first op: {problem}"
    return Verdict("error", message, _parity_check(subject, "--op MatMul"))


def fixes(subject: Subject) -> Verdict:
    outcome = subject.shared(_with_fixes)
    if outcome is None:
        return _NO_TENSORFLOW
    if not outcome.ok:
        stock = subject.shared(_stock)
        if (
            stock
            and not (stock.ran and stock.ran.ok)
            and not (stock.listed and stock.listed.ok and not stock.listed.value)
        ):
            return Verdict("skipped", "It needs a TensorFlow that imports and runs.")
        message = f"With the fixes on, a small layer fails: {_first_line(outcome.message)}"
        return Verdict("error", message, _parity_check(subject, "--quick --with-fixes"))
    status, is_right = outcome.value
    if not status["enabled"]:
        return Verdict("warning", f"{settings.MODE} turns every fix off.", f"unset {settings.MODE}")
    active = status["active"]
    applied = f"These apply: {', '.join(active)}." if active else "None applies here."
    if "plugin-guard" in active and not status["metal_device"]:
        applied += " After `import tfmetal_compat`, TensorFlow imports and trains on the CPU."
    skipped = [name for name, fix in status["fixes"].items() if fix["state"] == "off: skipped"]
    if skipped:
        message = f"{applied} {settings.SKIP} leaves out: {', '.join(skipped)}."
        return Verdict(
            "ok" if is_right else "warning", message, "" if is_right else f"unset {settings.SKIP}"
        )
    if not is_right:
        message = f"{applied} Even so, a dense layer with a ReLU gives a wrong result."
        return Verdict("error", message, _parity_check(subject, "--fix"))
    return Verdict("ok", applied)


def kernel_route(subject: Subject) -> Verdict:
    outcome = subject.shared(_with_fixes)
    found = outcome.value[0]["fixes"] if outcome and outcome.ok else {}
    routes = [
        f"{name}: {fix['route']} ({str(fix.get('route_reason', '')).rstrip('.')})".replace(
            " ()", ""
        )
        for name, fix in found.items()
        if fix["active"] and fix.get("route")
    ]
    if not routes:
        return Verdict("skipped", "No fix that chooses a route is in use.")
    return Verdict("ok", f"{'; '.join(routes)}.")


def _stock(subject: Subject) -> _Stock | None:
    if not _has_tensorflow(subject):
        return None
    with isolation.Worker({**subject.variables, settings.MODE: "off"}) as worker:

        def call(trial: str) -> isolation.Outcome:
            return worker.call(f"{_TRIALS}:{trial}", timeout=subject.timeout)

        imported = call("import_tensorflow")
        listed = call("list_gpus") if imported.ok else None
        return _Stock(imported, listed, call("tensorflow") if listed and listed.value else None)


def _with_fixes(subject: Subject) -> isolation.Outcome | None:
    if not _has_tensorflow(subject):
        return None
    trial = f"{_TRIALS}:status_after_a_dense_layer"
    return isolation.call(trial, timeout=subject.timeout, env=subject.variables)


def _has_tensorflow(subject: Subject) -> bool:
    return subject.inventory.tensorflow is not None


def _import_remedy(subject: Subject, error: str) -> str:
    inventory = subject.inventory
    if "already registered" in error and len(inventory.plugins) > 1:
        return remedies.remove_copies(inventory, inventory.plugins[1:])
    culprit = next((each for each in inventory.plugins if str(each.path) in error), None)
    if culprit:
        return remedies.loadable_plugin(inventory, culprit)
    # Installing the same version again has pip put its requirements right.
    assert inventory.tensorflow is not None
    return remedies.install(inventory, remedies.pinned(inventory.tensorflow))


def _parity_check(subject: Subject, options: str) -> str:
    faults = subject.simulated_faults
    simulator = "" if faults is None else f" --simulate --faults {','.join(faults) or 'none'}"
    return f"{_PARITY_CHECK} {options}{simulator}"


def _first_line(message: str) -> str:
    line = message.strip().partition("\n")[0].partition(" tried: ")[0]
    return line if line.endswith(".") else f"{line}."
