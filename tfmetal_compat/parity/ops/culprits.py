"""Gathers the failures of each cause into one culprit, with the condition under which it fails."""

from __future__ import annotations

from collections.abc import Sequence

from tfmetal_compat.parity import reproduction
from tfmetal_compat.parity.jobs import Finding
from tfmetal_compat.parity.results import FAILURES, Culprit
from tfmetal_compat.parity.spec import FLOATS, LARGE, MODES, Input

_MODE_NAMES = {"eager": "eagerly", "graph": "in a graph"}
_LONGEST_LITERAL = 2000


def evidence(findings: Sequence[Finding]) -> dict[tuple[str, ...], list[Finding]]:
    """The failures by their culprit's ops, the most telling first."""
    found: dict[tuple[str, ...], list[Finding]] = {}
    for finding in sorted((f for f in findings if f.result.failed), key=_tells_less):
        found.setdefault(finding.blamed, []).append(finding)
    return dict(sorted(found.items(), key=lambda item: (_severity(item[1][0]), item[0])))


def culprits_of(findings: Sequence[Finding], with_fixes: bool = False) -> list[Culprit]:
    culprits = []
    for ops, failures in evidence(findings).items():
        best = failures[0]
        own = [finding for finding in failures if _is_direct(finding)] or [best]
        passes = [
            finding
            for finding in findings
            if finding.result.status == "pass"
            and finding.job.case.ops == best.job.case.ops
            and finding.job.case.gradient == best.job.case.gradient
        ]
        kernels = [op for op in best.result.device_ops if op.startswith("_") and len(ops) > 1]
        culprits.append(
            Culprit(
                ops,
                best.result.status,
                condition=_condition(own, passes),
                message=best.result.message,
                worst=best.result.worst,
                cases=[finding.result.case for finding in failures],
                faults=_known_faults(failures),
                kernel=kernels[0] if kernels else None,
                cured=False if with_fixes else None,
                reproduction=reproduction.script(_shortest_to_tell(failures), with_fixes),
            )
        )
    return culprits


def _known_faults(failures: list[Finding]) -> list[str]:
    own = (f.job.case for f in failures if f.blames_its_own_ops)
    return list(dict.fromkeys(case.fault for case in own if case.fault))


def _shortest_to_tell(failures: list[Finding]) -> Finding:
    """A step's inputs are spelt out in its script, so a large one gives way to its whole case."""
    short = (f for f in failures if not f.job.origin or f.job.case.size <= _LONGEST_LITERAL)
    return next(short, failures[0])


def _is_direct(finding: Finding) -> bool:
    return finding.blames_its_own_ops and not finding.job.case.gradient


def _severity(finding: Finding) -> int:
    return FAILURES.index(finding.result.status)


def _tells_less(finding: Finding) -> tuple[object, ...]:
    job = finding.job
    # Once an op has gone wrong with its calls, its other failures do not recur on their own.
    onset = finding.call > 1
    plain = (job.case.repeats > 1, bool(job.case.traits), job.dtype != FLOATS[0])
    size = finding.result.size
    return not _is_direct(finding), _severity(finding), not onset, *plain, size < 8, size, job.name


def _condition(failures: list[Finding], passes: list[Finding]) -> str:
    first = failures[0]
    modes = [mode for mode in MODES if any(f.job.mode == mode for f in failures)]
    dtypes = list(dict.fromkeys(f.job.dtype for f in sorted(failures, key=_dtype_order)))
    if first.after is not None:
        return f"only after {first.after.name}"
    if all(failure.job.case.is_pair for failure in failures):
        return f"when called {first.job.case.name.partition('/')[2]}"
    if first.call > 1:
        when = "after many calls" if first.late else f"from call {first.call} on"
        return f"{when}; seen {_MODE_NAMES[first.job.mode]}, in {first.job.dtype}"
    parts = [" and ".join(_MODE_NAMES[mode] for mode in modes), ", ".join(dtypes)]
    if any(f.job.mode not in modes and f.job.dtype in dtypes for f in passes):
        parts[0] += " only"
    if first.job.case.gradient:
        parts.insert(0, "in a gradient")
    # The finest dtype shows a small error most clearly.
    alike = [f for f in passes if f.job.mode in modes and f.job.dtype == dtypes[0]]
    alike = [f for f in alike if "empty tensors" not in f.job.case.traits]
    sizes = sorted(f.result.size for f in failures)
    if alike and sizes[0] > LARGE >= max(f.result.size for f in alike):
        return "; ".join([*parts, f"only above {LARGE:,} elements"])
    parts += _what_they_share(failures, alike)
    low, high = sizes[0], sizes[-1]
    parts.append(f"{low:,} elements" if low == high else f"{low:,} to {high:,} elements")
    return "; ".join(parts)


def _what_they_share(failures: list[Finding], passes: list[Finding]) -> list[str]:
    """One feature, or two, that every failure has and no pass has."""
    if not passes:
        return []
    shared = [x for x in _features(failures[0]) if all(x in _features(f) for f in failures)]
    others = [set(_features(finding)) for finding in passes]
    pairs = [[one, other] for i, one in enumerate(shared) for other in shared[i + 1 :]]
    # A list of numbers often belongs to one case alone, and then explains little.
    for features in sorted([[x] for x in shared] + pairs, key=lambda xs: "[" in "".join(xs)):
        if not any(passed.issuperset(features) for passed in others):
            return [f"only with {' and '.join(features)}"]
    return []


def _features(finding: Finding) -> list[str]:
    case = finding.job.case
    found = [*case.traits, *(["extreme inputs"] if case.traits else [])]
    if finding.result.size > LARGE:
        found.append(f"more than {LARGE:,} elements")
    for call in case.calls:
        for name, value in call.arguments.items():
            if isinstance(value, Input):
                found.append(f"{name} of rank {len(value.shape)}")
            elif name == "shape" and _is_numbers(value):
                found.append(f"a shape of rank {len(value)}")
            elif isinstance(value, (str, int, float)) or _is_numbers(value):
                found.append(f"{name}={value!r}")
    return sorted(dict.fromkeys(found), key=lambda text: " of rank " in text)


def _is_numbers(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, int) for item in value)


def _dtype_order(finding: Finding) -> int:
    dtype = finding.job.dtype
    return FLOATS.index(dtype) if dtype in FLOATS else len(FLOATS)
