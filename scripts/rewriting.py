"""Applies every fix to a traced function without running it, for the benchmarks."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfmetal_compat.fixes import FIXES
from tfmetal_compat.graph import functions
from tfmetal_compat.graph.site import Site
from tfmetal_compat.runtime.function_view import variables_behind
from tfmetal_compat.runtime.rewritten import RewrittenFunctions
from tfmetal_compat.runtime.rule_book import RuleBook


def rewritten(name: str, captures: Sequence[tf.Tensor]) -> functions.FunctionDef:
    hooks = {fix.name: fix.hooks() for fix in FIXES}
    rules = {fix: each.rules() for fix, each in hooks.items() if each.rules}
    passes = {fix: each.graph_pass for fix, each in hooks.items() if each.graph_pass}
    copies = RewrittenFunctions(RuleBook(rules, passes, "xla", pass_is_off=True))
    site = Site(has_gpu=True, on_cpu=False)
    return functions.fetch(copies.of(name, site, variables_behind(captures), captures))
