"""enable_check_numerics trips over the lowering's own -inf padding; all data are finite."""

import numpy as np
import tensorflow as tf

tf.debugging.enable_check_numerics()
try:
    y = tf.function(lambda x: tf.nn.max_pool3d(x, 2, 2, "SAME"))(tf.ones((1, 5, 5, 5, 1)))
finally:
    tf.debugging.disable_check_numerics()
np.testing.assert_array_equal(y, 1)
