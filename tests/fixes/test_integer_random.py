import pytest

from tests.fixes.harness import cured_by, eager_and_graph
from tests.simulator.helpers import on

pytestmark = [pytest.mark.device, pytest.mark.matrix]


@eager_and_graph
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("source", ["stateless", "generator"])
def test_bounded_integers_are_the_cpus(fixes_off, source, dtype, graph):
    import tensorflow as tf

    def draw(device):
        with tf.device(device):
            generator = tf.random.Generator.from_seed(1)
        sources = {
            "stateless": lambda seed: tf.random.stateless_uniform([50], seed, -3, 9, dtype),
            "generator": lambda seed: generator.uniform([50], -3, 9, dtype),
        }
        return on(device, sources[source], [2, 3], graph=graph).tolist()

    expected = draw("CPU")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"minval must be 0-D|Cannot assign"):
        draw("GPU")
    with cured_by("integer-random", "variable-ops", "seeded-random"):
        assert draw("GPU") == expected
