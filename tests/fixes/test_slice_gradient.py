import pytest

import tfmetal_compat
from tests.fixes.harness import cured_by, eager_and_graph
from tests.simulator.helpers import faults, normal, on, with_gradients
from tfmetal_compat._process import workers
from tfmetal_compat.fixes import device_tests
from tfmetal_compat.runtime import rule_book

pytestmark = pytest.mark.device


def gradient_of_row(device, x, graph):
    return on(device, with_gradients(lambda x: x[1]), x, graph=graph)[1]


@eager_and_graph
def test_rank_5_is_mended_and_rank_4_stays_on_the_gpu(fixes_off, graph):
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
    ("fault", "ranks"),
    [("none", []), ("slice_gradient", [5]), ("last:StridedSliceGrad", [1, 2, 3, 4, 5, 6])],
)
def test_the_probe_finds_what_is_wrong(fixes_off, fault, ranks):
    from tfmetal_compat.fixes import slice_gradient

    with faults(fault):
        assert slice_gradient.wrong_ranks() == ranks


def test_a_probe_that_crashes_sends_every_rank_to_the_cpu(fixes_off, monkeypatch, tmp_path):
    monkeypatch.setenv("TFMETAL_COMPAT_CACHE", str(tmp_path))
    monkeypatch.setattr(device_tests, "_verdicts", {})
    monkeypatch.setattr(workers, "call", lambda *_, **__: workers.Outcome("crash"))
    with faults("error:StridedSliceGrad"), cured_by("slice-gradient"):
        assert gradient_of_row("GPU", [1.0, 2.0], False).tolist() == [0, 4]
