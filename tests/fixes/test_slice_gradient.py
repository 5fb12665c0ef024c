import pytest

import tfmetal_compat
from tests.fixes.harness import cured_by, eager_and_graph
from tests.simulator.helpers import faults, normal, on, with_gradients
from tfmetal_compat.runtime import rule_book

pytestmark = pytest.mark.device


def gradient_of_row(device, x, graph):
    return on(device, with_gradients(lambda x: x[1]), x, graph=graph)[1]


@eager_and_graph
def test_rank_5_is_fixed_and_rank_4_stays_on_the_gpu(fixes_off, graph):
    x = normal(3, 2, 2, 2, 2)
    assert gradient_of_row("GPU", x, graph)[0].any()
    with cured_by("slice-gradient"):
        assert (gradient_of_row("GPU", x, graph) == gradient_of_row("CPU", x, graph)).all()
        used = rule_book.fired["slice-gradient"]
        gradient_of_row("GPU", x[0], graph)
        assert rule_book.fired["slice-gradient"] == used
        status = tfmetal_compat.status()["fixes"]["slice-gradient"]
        assert (status["route"], status["route_reason"]) == ("cpu", "the GPU is wrong at rank 5")


@pytest.mark.parametrize("shape", [None, [None, 2, None, 2, 2]])
def test_unknown_shapes(fixes_off, shape):
    import tensorflow as tf

    function = tf.function(with_gradients(lambda x: x[1]), autograph=False)
    concrete = function.get_concrete_function(tf.TensorSpec(shape))
    x = tf.constant(normal(3, 2, 2, 2, 2))
    assert concrete(x)[1].numpy()[0].any()
    with cured_by("slice-gradient"):
        assert not concrete(x)[1].numpy()[0].any()


@pytest.mark.parametrize(
    ("fault", "route"),
    [("none", "gpu"), ("last:StridedSliceGrad", "cpu"), ("abort:StridedSliceGrad", "cpu")],
)
def test_a_device_that_is_wrong_or_crashes_at_every_rank_gets_the_cpu(fault, route):
    with faults(fault):
        assert gradient_of_row("GPU", [1.0, 2.0], False).tolist() == [0, 4]
        assert tfmetal_compat.status()["fixes"]["slice-gradient"]["route"] == route
