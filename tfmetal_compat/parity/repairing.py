"""Records culprits for the import to route around, and checks again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

from tfmetal_compat.fixes import culprit_record
from tfmetal_compat.fixes.culprit_record import Entry
from tfmetal_compat.parity.results import Report

_ROUNDS = 3  # One culprit can hide another, and a route can prove too mild.


def repair(
    report: Report,
    check_with_fixes: Callable[[], Report],
    *,
    env: Mapping[str, str] | None = None,
    on_record: Callable[[Sequence[Entry]], object] = lambda entries: None,
    on_report: Callable[[Report], object] = lambda report: None,
) -> Report:
    """Does what `parity-check --fix` does, and returns the last report.

        parity.repair(parity.check_ops(), lambda: parity.check_ops(with_fixes=True))

    Args:
        report: Its culprits are recorded for the device of `env`, by default this process's.
        check_with_fixes: Repeats the check with the fixes on. A process reads the record when
            the fixes are turned on.
        on_record, on_report: Called with the whole record, and with the report, of each round.
    """
    report.extra.setdefault("recorded", [])
    before = None
    for _ in range(_ROUNDS):
        if report.interrupted or not report.culprits:
            break
        entries = culprit_record.add(report, env)
        routes = [(entry.ops, entry.route) for entry in entries]
        if routes == before:
            break
        before = routes
        on_record(entries)
        report = check_with_fixes()
        report.extra["recorded"] = [asdict(entry) for entry in entries]
        on_report(report)
    return report
