"""A quick slice of the generated programs. scripts/check_generated.py runs thousands."""

import pytest

from tests.simulator.helpers import faults
from tfmetal_compat.runtime import rule_book


def differences(seeds):
    from tests.generated import programs

    found = {seed: programs.difference(seed) for seed in seeds}
    compared = [seed for seed in seeds if found[seed] != programs.NO_REFERENCE]
    assert len(compared) > len(seeds) / 2
    return {seed: found[seed] for seed in compared if found[seed]}


@pytest.mark.matrix
@pytest.mark.device
@pytest.mark.apple("1.2.0")
def test_graphs_and_models_compute_what_the_cpu_does():
    before = rule_book.fired["fusion"]
    assert differences([*range(1, 25), 40, 60]) == {}
    assert rule_book.fired["fusion"] > before


@pytest.mark.device
def test_a_wrong_generated_kernel_would_show(monkeypatch):
    monkeypatch.setenv("TFMETAL_COMPAT_ROUTE", "kernels")
    with faults("last:TfMetalCompatFused"):
        assert differences(range(1, 5))
