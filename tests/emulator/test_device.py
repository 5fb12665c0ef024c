"""Apple's kernels, Apple's graph pass and our own kernels run in one process."""

import numpy as np
import pytest

import tfmetal_compat

pytestmark = pytest.mark.apple


def test_apples_pass_loses_the_relu_and_our_kernels_cure_it(fixes_off):
    import tensorflow as tf

    @tf.function
    def dense(x):
        return tf.nn.relu(tf.nn.bias_add(tf.matmul(x, [[1.0, -1.0]]), [0.0, -1.0]))

    x = tf.constant([[10.0]])
    np.testing.assert_array_equal(dense(x), [[10, -11]])
    tfmetal_compat.enable()
    np.testing.assert_array_equal(dense(x), [[10, 0]])
    assert "kernels" in str(tfmetal_compat.status())
