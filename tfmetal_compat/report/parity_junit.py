"""A parity report as JUnit XML, for continuous integration."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tfmetal_compat.parity.results import Report, Result
from tfmetal_compat.report import parity_text as words
from tfmetal_compat.report.output import printable

_TAGS = {
    "mismatch": "failure",
    **dict.fromkeys(["error", "crash", "timeout"], "error"),
    **dict.fromkeys(["cpu", "unsupported"], "skipped"),
}


def render(report: Report) -> str:
    root = Element("testsuites")
    suite = _add(root, "testsuite", name=words.heading(report), time=f"{report.seconds:.1f}")
    properties = SubElement(suite, "properties")
    facts = {"simulated": report.simulated, "with_fixes": report.with_fixes, **report.environment}
    for name, value in facts.items():
        _add(properties, "property", name=name, value=str(value))
    group = "parity.simulated" if report.simulated else "parity"
    causes = {case: words.title([culprit]) for culprit in report.culprits for case in culprit.cases}
    for result in report.results:
        owner = f"{group}.{result.layer or '+'.join(result.ops)}"
        case = _add(suite, "testcase", classname=owner, name=result.case, time=f"{result.seconds}")
        if result.status in _TAGS:
            _add_outcome(case, result, causes.get(result.case))
    for name in report.skipped:
        case = _add(suite, "testcase", classname=group, name=name)
        _add(case, "skipped", message="one of its ops aborts or hangs")
    if not report.ok and (report.interrupted or not report.culprits):  # It must not look green.
        case = _add(suite, "testcase", classname=group, name="the check is complete")
        _add(case, "error", message=words.verdict(report))
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in counted.items():
        for element in (root, suite):
            element.set(attribute, str(len(suite.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_outcome(case: Element, result: Result, cause: str | None) -> None:
    message = result.message or words.STATUS_WORDS[result.status]
    outcome = _add(case, _TAGS[result.status], type=result.status, message=message)
    lines = [f"culprit: {cause}"] if cause else []
    lines += [words.element(result.worst)] if result.worst else []
    outcome.text = printable("\n".join(lines)) or None


def _add(parent: Element, tag: str, **attributes: str) -> Element:
    return SubElement(parent, tag, {name: printable(text) for name, text in attributes.items()})
