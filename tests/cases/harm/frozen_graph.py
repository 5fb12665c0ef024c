"""Freezing a function that names the GPU runs the plugin's pass outside the hook."""

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

device = "/GPU:0" if tf.config.list_physical_devices("GPU") else "/CPU:0"
w, b = tf.Variable(tf.eye(2)), tf.Variable([0.5, 0.5])


@tf.function(input_signature=[tf.TensorSpec((None, 2))])
def dense(x):
    with tf.device(device):
        return tf.nn.relu(tf.nn.bias_add(x @ w, b))


frozen = convert_variables_to_constants_v2(dense.get_concrete_function())
print(sorted({node.op for node in frozen.graph.as_graph_def().node}))
np.testing.assert_allclose(tf.nest.flatten(frozen(tf.constant([[-2.0, 2.0]])))[0], [[0, 2.5]])
