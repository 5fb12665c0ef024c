import re

import pytest

from tests import support


def test_the_demo_shows_each_failure_and_its_cure():
    result = support.cli("demo")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "simulated METAL device (not a Mac)" in result.stdout
    assert len(re.findall(r"FAILS +right", result.stdout)) >= 2
    assert re.search(r"Right: [0-2] of 4 without the import, 4 with it", result.stdout)
    assert result.stdout.count("*") == 2 * 27


@pytest.mark.slow
def test_the_demo_fails_when_a_fix_is_left_out():
    result = support.cli("demo", "--faults", "none", env=support.plain(TFMETAL_COMPAT_SKIP="xla"))
    assert result.returncode == 1
    assert re.search(r"Sine fit.* not affected +right", result.stdout)
    assert re.search(r"XLA training.* FAILS +FAILS", result.stdout)
    assert "TFMETAL_COMPAT_SKIP=xla is set" in result.stdout
