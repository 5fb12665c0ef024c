"""An AdamW subclass that sets the decay for each variable gets the first one's for all."""

import numpy as np
import tensorflow as tf

optimizers = tf.keras.optimizers


class Layerwise(getattr(optimizers, "AdamW", None) or optimizers.experimental.AdamW):
    def _use_weight_decay(self, variable):
        self.weight_decay = 0.1 if len(variable.shape) == 1 else 0.9
        return True


kernel, bias = tf.Variable([[1.0]]), tf.Variable([1.0])
options = {} if hasattr(tf.keras, "ops") else {"jit_compile": False}
Layerwise(0.5, **options).apply_gradients([(kernel * 0, kernel), (bias * 0, bias)])
np.testing.assert_allclose([kernel[0, 0], bias[0]], [0.55, 0.95], rtol=1e-5)
