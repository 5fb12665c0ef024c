import pytest

from tests.fixes.harness import cured_by, eager_and_graph
from tests.simulator.helpers import assert_all_close, faults, normal, on, with_gradients

pytestmark = pytest.mark.device


@eager_and_graph
@pytest.mark.parametrize(
    ("layout", "training"), [("NDHWC", True), ("NCDHW", True), ("NCDHW", False)]
)
def test_values_statistics_and_gradients(fixes_off, layout, training, graph):
    import tensorflow as tf

    x = normal(2, 3, 4, 5, 6)
    scale, offset, mean, variance = abs(normal(4, x.shape[layout.index("C")], seed=1))

    def norm(*inputs):
        return tf.compat.v1.nn.fused_batch_norm(
            *inputs, mean, variance, 1e-3, layout, training, exponential_avg_factor=0.1
        )

    def everything(*inputs):
        return [*norm(*inputs)[1:], *with_gradients(lambda *x: tf.sin(norm(*x)[0]))(*inputs)]

    expected = on("CPU", everything, x, scale, offset)
    with faults("batch_norm_rank5"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="input must be 4-dimensional"):
            on("GPU", everything, x, scale, offset, graph=graph)
        with cured_by("batch-norm"):
            assert_all_close(on("GPU", everything, x, scale, offset, graph=graph), expected)


@pytest.mark.matrix
def test_keras_2_layer_with_an_unknown_batch_size(fixes_off):
    import tensorflow as tf

    keras = tf.keras if not hasattr(tf.keras, "ops") else pytest.importorskip("tf_keras")

    def losses(device):
        with tf.device(device):
            model = keras.Sequential([keras.layers.BatchNormalization(input_shape=(2, 3, 2, 4))])
            model.compile(keras.optimizers.legacy.SGD(0.5), "mse")
            x = normal(5, 2, 3, 2, 4)
            model.fit(x, 2 * x, batch_size=3, shuffle=False, verbose=0)
            return model.get_weights()

    with faults("batch_norm_rank5"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="input must be 4-dimensional"):
            losses("GPU")
        with cured_by("batch-norm"):
            assert_all_close(losses("GPU"), losses("CPU"))
