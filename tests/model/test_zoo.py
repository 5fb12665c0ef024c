"""The smaller models of scripts/model_zoo.py."""

import pytest

from tests import support


@pytest.mark.slow
def test_no_false_alarm_and_exactly_the_faulty_layers():
    support.simulated()  # It skips where there is no simulator.
    script = support.ROOT / "scripts" / "model_zoo.py"
    result = support.python(script, "Transformer", "LSTM", "UNet3D")
    assert result.returncode == 0, result.stdout + result.stderr
