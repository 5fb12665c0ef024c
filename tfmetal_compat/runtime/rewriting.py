"""Applies the rules to the body of one function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from tfmetal_compat.graph import op_defs
from tfmetal_compat.graph.functions import FunctionDef, NodeDef
from tfmetal_compat.graph.site import Site
from tfmetal_compat.runtime import plugin_pass, splicing, templates, transposes, xla
from tfmetal_compat.runtime.function_view import FunctionView, NodeOp, Variables
from tfmetal_compat.runtime.rule_book import RuleBook, warn_fix_is_off
from tfmetal_compat.runtime.rules import Rule

_MAX_TEMPLATES = 512


@dataclass
class Changes:
    edited: bool = False
    fired: Counter[str] = field(default_factory=Counter)
    owners: list[object] = field(default_factory=list)  # See `templates.Template`.
    read_variables: bool = False  # Whether the result holds only for variables of these shapes.


class Rewriter:
    """`copy_of(name, site, variables)` names the function to call in place of a callee."""

    def __init__(self, book: RuleBook, copy_of: Callable[[str, Site, Variables], str]) -> None:
        self._book = book
        self._copy_of = copy_of
        self._templates: dict[Hashable, tuple[FunctionDef, Changes]] = {}
        self._forbids_clustering = bool(book.xla_fix) and xla.cpu_is_clustered()

    def rewrite(self, definition: FunctionDef, site: Site, variables: Variables) -> Changes:
        """Edits the definition in place."""
        changes = Changes()
        if self._keeps_xla(definition, site):
            return changes
        if self._book.xla_fix and not site.on_cpu and xla.withdraw(definition):
            site = site._replace(lost_xla=True)
            changes.edited = True
            changes.fired[self._book.xla_fix] += 1
        view = FunctionView(definition, site, variables)
        nodes = list(definition.node_def)
        wanted = (node for node in nodes if node.op in self._book.graph)
        # Rules look at the function as it was traced, so nothing is edited until all have looked.
        found = [self._replacement(node, view, changes) for node in wanted]
        replacements = [replacement for replacement in found if replacement is not None]
        for node in nodes:
            changes.edited |= self._redirect(node, view)
        splicing.splice(definition, replacements)
        if replacements:
            transposes.cancel(view)
        changes.edited |= bool(replacements)
        changes.read_variables = view.read_variables
        if not (site.on_cpu or site.portable or site.emitted_by):
            self._run_passes(definition, site, variables, changes)
        if self._forbids_clustering and not site.on_cpu:
            for node in definition.node_def:
                xla.forbid_clustering(node)
            changes.edited = True
        return changes

    def _run_passes(
        self, definition: FunctionDef, site: Site, variables: Variables, changes: Changes
    ) -> None:
        for fix, graph_pass in self._book.passes.items():
            view = FunctionView(definition, site, variables)
            try:
                count = graph_pass(view)
            except Exception as error:
                warn_fix_is_off(fix, f"the function {definition.signature.name}", error)
                continue
            if count:
                changes.fired[fix] += count
                changes.edited = True
                changes.read_variables |= view.read_variables

    def _keeps_xla(self, holder: FunctionDef | NodeDef, site: Site) -> bool:
        return xla.must_compile(holder) and (site.on_cpu or not self._book.xla_fix)

    def _redirect(self, node: NodeDef, view: FunctionView) -> bool:
        """Takes a node off XLA, and points its calls at rewritten copies."""
        site, op, edited = view.site.at(node.device), node.op, False
        if self._book.xla_fix and not site.on_cpu:
            if xla.withdraw(node):
                site, edited = site._replace(lost_xla=True), True
            if site.lost_xla:
                edited |= xla.lower_control_flow(node)
        if op_defs.find(op) is None:
            node.op = self._copy_of(op, site, view.variables_passed_by(node))
            return edited or node.op != op
        attrs = op_defs.function_attrs(op)
        if not attrs or op.startswith("Xla") or self._keeps_xla(node, site):
            return edited
        if self._book.pass_is_off and not site.on_cpu:
            edited |= plugin_pass.turn_off_for_call(node)
        default_device = "use_default_device" not in node.attr or node.attr["use_default_device"].b
        site, variables = site.of_callee(op, default_device), view.variables_passed_by(node)
        for value in (node.attr[name] for name in attrs if name in node.attr):
            for callee in [value.func] if value.HasField("func") else value.list.func:
                copy = self._copy_of(callee.name, site, variables)
                edited |= copy != callee.name
                callee.name = copy
        return edited

    def _replacement(
        self, node: NodeDef, view: FunctionView, changes: Changes
    ) -> splicing.Replacement | None:
        op = NodeOp(node, view)
        for rule in self._book.matching(op, op.site.emitted_by):
            fix = self._book.fix_of[rule]
            try:
                if self._absorbs_anothers_op(rule, op):
                    continue
                template, inner = self._template(rule, op)
                made = splicing.Replacement(op, templates.replaced_inputs(rule, op), template)
            except Exception as error:
                warn_fix_is_off(fix, f"the {op.type} op {node.name!r}", error)
                continue
            changes.fired.update([fix, *inner.fired.elements()])
            changes.owners += inner.owners
            return made
        return None

    def _absorbs_anothers_op(self, rule: Rule, op: NodeOp) -> bool:
        """What another fix has to cure must not vanish into a fusion."""
        fix_of = self._book.fix_of
        return any(
            fix_of[other] != fix_of[rule]
            for producer in templates.absorbed(rule, op)
            for other in self._book.matching(producer, op.site.emitted_by)
        )

    def _template(self, rule: Rule, op: NodeOp) -> tuple[FunctionDef, Changes]:
        key = templates.key(rule, op)
        if key in self._templates:
            return self._templates[key]
        definition, owners = templates.trace(rule, op)
        inner = self.rewrite(definition, op.site.inside(rule), ())
        inner.owners += owners
        if not inner.owners:  # Those with functions of their own live only as long as a copy.
            if len(self._templates) >= _MAX_TEMPLATES:
                self._templates.clear()
            self._templates[key] = definition, inner
        return definition, inner
