"""The custom ops: the host library and the shaders, on the simulator's Metal stream."""

import pytest

from tests.simulator.helpers import faults
from tfmetal_compat.native import library, sources

pytestmark = pytest.mark.device
each_dtype = pytest.mark.parametrize("dtype", sources.DTYPES)


@each_dtype
def test_error_against_float64(fixes_off, dtype):
    from tests.kernels import checks

    checks.assert_accurate(dtype)


@each_dtype
def test_gradients_and_special_values_match_the_cpu(fixes_off, dtype):
    from tests.kernels import checks

    checks.assert_as_on_cpu(dtype)


@each_dtype
def test_fusing_the_bias_changes_no_bit(fixes_off, dtype):
    from tests.kernels import checks

    checks.assert_bias_changes_no_bit(dtype)


@each_dtype
def test_every_size_has_a_right_tail(fixes_off, dtype):
    import numpy as np

    from tests.kernels.checks import on_cpu, run

    for shape in [(), (3, 0), *[(n,) for n in (*range(20), 1023, 2047, 2048, 2049, 4103)]]:
        x = np.random.default_rng(0).integers(-9, 10, shape)
        got = run("Relu", on_cpu(x, dtype))
        assert got.shape == shape
        np.testing.assert_array_equal(got, np.maximum(x, 0))
        np.testing.assert_array_equal(run("ReluGrad", on_cpu(x, dtype), on_cpu(-x, dtype)), x - got)


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        ("ReluGrad", [(4,), (5,)], r"same size, but got \[4\] and \[5\]"),
        ("BiasRelu", [(4, 3), (4,)], "as many biases as channels"),
        ("BiasRelu", [(4,), (4,)], "at least 2-D"),
        ("BiasRelu", [(4, 3), (1, 3)], "the bias 1-D"),
    ],
)
def test_wrong_shapes_raise(fixes_off, op, shapes, message):
    import tensorflow as tf

    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        library.call(op, *map(tf.ones, shapes))


@pytest.mark.matrix
def test_shapes_are_inferred(fixes_off):
    import tensorflow as tf

    function = tf.function(lambda x, bias: library.call("BiasElu", x, bias), autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec([None, 3]), tf.TensorSpec([3]))
    assert traced.outputs[0].shape.as_list() == [None, 3]


def test_threads_share_the_stream(fixes_off):
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np

    from tests.kernels.checks import on_cpu, run

    def work(index):
        return run("Relu6", on_cpu(np.full(5000 + index, index % 8), "float32")).mean()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(48))) == [min(index % 8, 6) for index in range(48)]


def test_an_exception_in_metal_becomes_a_status_and_the_stream_lives_on(fixes_off):
    import tensorflow as tf

    with faults("error:TfMetalCompatRelu"), pytest.raises(tf.errors.InternalError, match="Metal"):
        library.call("Relu", tf.constant([-1.0]))
    assert library.call("Relu", tf.constant([-1.0])).numpy() == [0]


def test_no_message_is_sent_under_another_plugin(fixes_off):
    import tensorflow as tf

    library.load()
    # With this fault the simulator ends the process at any message.
    with faults("foreign_stream"), pytest.raises(tf.errors.OpError, match="not Apple's"):
        library.call("Relu", tf.constant([-1.0]))
