"""For tests that show a failure on the raw device, and then its cure."""

import contextlib

import pytest

import tfmetal_compat
from tfmetal_compat.runtime import rule_book

eager_and_graph = pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])


@contextlib.contextmanager
def cured_by(fix, *others):
    """Turns on these fixes alone, and insists that the first was used."""
    tfmetal_compat.enable(only=[fix, *others])
    before = rule_book.fired[fix]
    try:
        yield
    finally:
        tfmetal_compat.disable()
    assert rule_book.fired[fix] > before
