"""The six models of scripts/model_zoo.py."""

import pytest

from tests import support


@pytest.mark.slow
def test_no_false_alarm_and_exactly_the_faulty_layers():
    result = support.python(support.ROOT / "scripts" / "model_zoo.py", timeout=3600)
    assert result.returncode == 0, result.stdout + result.stderr
