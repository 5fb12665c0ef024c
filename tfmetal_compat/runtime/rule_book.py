"""The rules of all active fixes, by op, and a count of how often each fix was used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from tfmetal_compat._core import notices
from tfmetal_compat.errors import one_line
from tfmetal_compat.runtime.rules import Decline, GraphPass, Op, Rule

# Fix -> eager calls replaced, plus nodes replaced and functions freed of XLA (once a copy).
fired: Counter[str] = Counter()
# (fix, op, reason) -> how often one of its rules declined such an op, and said why.
declined: Counter[tuple[str, str, str]] = Counter()


def warn_fix_is_off(fix: str, where: str, error: Exception | str) -> None:
    cause = one_line(error)
    notices.warn(f"the fix {fix} is off for {where}, which runs unchanged ({cause}).", topic=fix)


class RuleBook:
    def __init__(
        self,
        rules: Mapping[str, Iterable[Rule]],
        passes: Mapping[str, GraphPass],
        xla_fix: str | None,
        pass_is_off: bool,
    ) -> None:
        self.passes = passes
        self.pass_is_off = pass_is_off
        self.xla_fix = xla_fix  # The fix in whose name XLA is removed, if one is active.
        self.fix_of = {rule: fix for fix, listed in rules.items() for rule in listed}
        self.eager: dict[str, list[Rule]] = {}
        self.graph: dict[str, list[Rule]] = {}
        for rule in self.fix_of:
            for op in rule.ops:
                if rule.eager and rule.absorbs is None:
                    self.eager.setdefault(op, []).append(rule)
                if rule.graph:
                    self.graph.setdefault(op, []).append(rule)

    def matching(self, op: Op, excluded: frozenset[Rule]) -> Iterable[Rule]:
        """The rules that want this op, best first."""
        for rule in (self.eager if op.eager else self.graph).get(op.type, ()):
            if rule in excluded or (op.on_cpu and not rule.on_cpu):
                continue
            try:
                wanted = rule.when(op)
            except Exception as error:
                warn_fix_is_off(self.fix_of[rule], f"a {op.type} op", error)
                continue
            if wanted:
                yield rule
            elif isinstance(wanted, Decline):
                declined[self.fix_of[rule], op.type, wanted.reason] += 1
