"""What stands in for a kernel that the CPU lacks computes what Keras or the CPU does."""

import numpy as np
import pytest

from tests.model.support import faults, keras

pytestmark = pytest.mark.device


def program_of(function, *arrays):
    from tfmetal_compat.graph.programs import Traced
    from tfmetal_compat.models import tracing

    tensors = tracing.tensors_of(arrays)
    return Traced(tracing.trace(function, tracing.specs_of(tensors))), tensors


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_cudnn_rnn_and_its_gradient_equal_the_plain_layer(fixes_off, kind):
    import tensorflow as tf

    from tfmetal_compat.install import keras_modules
    from tfmetal_compat.models.variables import Variables, run_on_cpu

    k = keras()
    if not keras_modules.is_keras3(k):
        pytest.skip("Only Keras 3 puts CudnnRNN into the traced graph.")
    cudnn = getattr(keras_modules.source_module(k, "backend.tensorflow.rnn"), f"_cudnn_{kind}")
    layer = getattr(k.layers, kind.upper())(3, return_sequences=True, bias_initializer="normal")
    x = np.random.default_rng(0).normal(size=(2, 4, 5)).astype("float32")
    mask = tf.constant([[True] * 4, [True, True, False, False]])
    layer.zero_output_for_mask = True
    layer.build(x.shape)

    def with_gradients(forward):
        def function(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = forward(x)
                loss = tf.reduce_sum(y**2)
            return [y, *tape.gradient(loss, [x, *layer.trainable_weights])]

        return function

    def fused(x):
        states = [tf.zeros((2, 3))] * (2 if kind == "lstm" else 1)
        weights = map(tf.convert_to_tensor, layer.trainable_weights)
        return cudnn(x, *states, *weights, mask, False, False, True)[1]

    program, inputs = program_of(with_gradients(fused), x)
    assert {"CudnnRNNV3", "CudnnRNNBackpropV3"} <= program.ops
    with faults():
        expected = with_gradients(lambda x: layer(x, mask=mask))(inputs[0])
    for got, right in zip(run_on_cpu(program, inputs, Variables("CPU")), expected):
        np.testing.assert_allclose(got, right, atol=1e-5)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_batch_norm_in_float64_equals_the_fused_kernel(fixes_off, training, layout):
    import tensorflow as tf

    from tfmetal_compat.models.interpreter import Interpreter

    def function(x, scale, offset, mean, variance):
        with tf.GradientTape() as tape:
            tape.watch([x, scale, offset])
            outputs = tf.compat.v1.nn.fused_batch_norm(
                x, scale, offset, mean, variance, 0.01, layout, training, exponential_avg_factor=0.3
            )
        return [*outputs, *tape.gradient(outputs[0], [x, scale, offset], x * x)]

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(2, 3, 3, 3)), *rng.uniform(1, 2, (4, 3))]
    program, inputs = program_of(function, *(array.astype("float32") for array in arrays))
    precise = Interpreter(program, precise=True).run([tf.constant(array) for array in arrays])
    for got, right in zip(precise, Interpreter(program).run(inputs)):
        assert got.dtype == tf.float64
        np.testing.assert_allclose(got, right, atol=1e-4)


def test_a_node_that_names_a_function_as_its_op_is_run():
    import tensorflow as tf
    from tensorflow.python.framework.function import Defun

    from tfmetal_compat.models.interpreter import Interpreter

    @Defun(tf.float32, tf.float32)
    def sum_and_product(a, b):
        return a + b, a * b

    def compute(a, b):
        total, product = sum_and_product(a, b)
        return total - product, product

    program, inputs = program_of(compute, np.float32([2]), np.float32([5]))
    assert [float(value[0]) for value in Interpreter(program).run(inputs)] == [-3, 10]
