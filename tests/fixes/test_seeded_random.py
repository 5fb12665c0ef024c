import contextlib

import numpy as np
import pytest

import tfmetal_compat
from tests.fixes.harness import eager_and_graph
from tests.simulator.helpers import faults, launches

pytestmark = [pytest.mark.device, pytest.mark.apple]


def draws(name, graph, dtype="float32"):
    import tensorflow as tf

    def draw():
        return getattr(tf.random, name)([4000], dtype=dtype, seed=5)

    tf.random.set_seed(1)
    run = tf.function(draw, autograph=False) if graph else draw
    return np.array([run() for _ in range(3)], float)


@eager_and_graph
@pytest.mark.parametrize(
    ("name", "spread"), [("uniform", 0.289), ("normal", 1), ("truncated_normal", 0.88)]
)
def test_seeded_ops_differ_between_calls_and_repeat_between_runs(
    fixes_off, release, name, spread, graph
):
    raw = draws(name, graph)
    assert (raw[0] == raw[1]).all() == (release != "1.1.0")
    tfmetal_compat.enable()
    for dtype in ("float32", "float16"):
        with launches() as ops:
            found = draws(name, graph, dtype)
        assert sum(count for op, count in ops.items() if "Random" in op or "Normal" in op) >= 3
        assert np.abs(np.corrcoef(found) - np.eye(3)).max() < 0.08
        np.testing.assert_allclose(found.std(1), spread, rtol=0.05)
        np.testing.assert_array_equal(draws(name, graph, dtype), found)


@eager_and_graph
def test_a_device_without_the_fault_keeps_its_numbers(fixes_off, release, graph):
    if release == "1.2.0":
        pytest.skip("This release has the fault.")
    with faults() if release is None else contextlib.nullcontext():
        expected = draws("normal", graph)
        tfmetal_compat.enable()
        np.testing.assert_array_equal(draws("normal", graph), expected)


@eager_and_graph
def test_a_generator_advances_as_on_the_cpu(graph):
    import tensorflow as tf

    def state_and_draws(device):
        with tf.device(device):
            generator = tf.random.Generator.from_seed(1)
            draw = tf.function(generator.normal, autograph=False) if graph else generator.normal
            found = [draw([2000]) for _ in range(2)]
            generator.skip(7)
            return generator.state.numpy().tolist(), found

    state, found = state_and_draws("GPU")
    assert state == state_and_draws("CPU")[0]
    assert abs(np.corrcoef(found)[0, 1]) < 0.1
