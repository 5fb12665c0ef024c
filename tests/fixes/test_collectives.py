"""Real workers in processes of their own, joined over loopback."""

import functools
import json

import pytest

from tests import support
from tests.fixes.harness import cured_by, eager_and_graph
from tests.simulator.helpers import on
from tfmetal_compat.install import environment

EXAMPLE = support.ROOT / "examples" / "several_macs.py"


def run_workers(count, **variables):
    return support.python(EXAMPLE, "--local", count, env=support.simulated(**variables))


@functools.cache
def reports(count, legacy_keras):
    result = run_workers(count, TF_USE_LEGACY_KERAS=legacy_keras)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.matrix
def test_two_workers_learn_on_their_gpus_and_agree():
    first, second = reports(2, "0")
    assert {first["worker"], second["worker"]} == {0, 1}
    assert "GPU:0" in first["device"] and "GPU:0" in second["device"]
    assert first["last_layer"] == second["last_layer"]
    assert first["loss"] < 0.2  # Predicting zero gives 0.5.


@pytest.mark.parametrize("legacy_keras", ["0", pytest.param("1", marks=pytest.mark.slow)])
def test_two_workers_end_with_the_weights_of_one(legacy_keras):
    if legacy_keras == "1" and not environment.installed_version("tf_keras"):
        pytest.skip("tf_keras is not installed")
    (alone,) = reports(1, legacy_keras)
    for worker in reports(2, legacy_keras):
        assert worker["last_layer"] == pytest.approx(alone["last_layer"], abs=1e-5)


def test_without_the_fix_the_workers_fail():
    result = run_workers(2, TFMETAL_COMPAT_SKIP="collectives")
    assert result.returncode == 1 and "Collective" in result.stderr


@pytest.mark.device
@eager_and_graph
def test_gather_with_an_ordering_token_on_the_gpu(fixes_off, graph):
    import tensorflow as tf

    token = tf.Variable(0.0)

    def gather(x):
        keys = {"group_size": 1, "group_key": 901, "instance_key": 901 + graph}
        return tf.raw_ops.CollectiveGatherV2(input=x, ordering_token=[token.handle], **keys)

    with cured_by("collectives"):
        assert on("GPU", gather, [1.0, 2.0], graph=graph).tolist() == [1, 2]
