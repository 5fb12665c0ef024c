"""Random TensorFlow functions. Values stay near 1, so one tolerance serves them all."""

import random

import numpy as np
import tensorflow as tf


@tf.custom_gradient
def _doubled_slope(x):
    return tf.identity(x), lambda upstream: 2 * upstream


def _normalized(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 0.5)


def _looped(a, b):
    return tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, tf.tanh(x * b) + 0.25), (0, a))[1]


def _checked(a, b):
    with tf.control_dependencies([tf.debugging.assert_all_finite(a, "a")]):
        return a - b / 2


def _through_batches(a, b):
    folded = tf.space_to_batch(a, [2], [[1, a.shape[1] % 2 + 1]])
    return tf.batch_to_space(folded * folded, [2], [[1, a.shape[1] % 2 + 1]]) / 2


# Each takes two tensors of rank 3 and gives another like them.
SMOOTH = [
    lambda a, b: (a + b) / 2,
    lambda a, b: tf.tanh(a * b),
    lambda a, b: a / (1 + tf.square(b)),
    lambda a, b: tf.sigmoid(a) - tf.math.erf(b),
    lambda a, b: tf.nn.silu(a),
    lambda a, b: tf.nn.gelu(a, approximate=a is b),
    lambda a, b: tf.nn.softplus(a) - tf.nn.elu(b),
    lambda a, b: tf.sin(a) * tf.cos(b),
    lambda a, b: tf.math.log1p(tf.square(a)) + tf.math.expm1(-tf.square(b)),
    lambda a, b: tf.sqrt(tf.square(a) + 1) ** 1.5 / 4,
    lambda a, b: tf.math.squared_difference(tf.tanh(a), 0.5) * tf.math.erfc(b) / 2,
    lambda a, b: tf.add_n([a, b, a]) / 3,
    lambda a, b: _normalized(a),
    lambda a, b: tf.nn.softmax(a) + tf.nn.log_softmax(b) / 4,
    lambda a, b: a - tf.reduce_mean(b, [1, 2], keepdims=True),
    lambda a, b: a * tf.tanh(tf.reduce_sum(b, 1))[:, None],
    lambda a, b: a + tf.tanh(tf.reduce_sum(b, 0)),
    lambda a, b: a * tf.tanh(tf.nn.l2_loss(b)),
    lambda a, b: tf.broadcast_to(tf.reduce_mean(a, -1)[..., None], tf.shape(b)) + b / 2,
    lambda a, b: tf.nn.bias_add(a, tf.tanh(tf.reduce_sum(b, [0, 1]))),
    lambda a, b: tf.tanh(tf.einsum("bij,bkj->bik", a, b) @ a),
    lambda a, b: tf.tanh(tf.einsum("...ij,...ik,...ik->...ij", a, b, b)),
    lambda a, b: tf.reshape(tf.tanh(tf.reshape(a, [-1, a.shape[2]])), tf.shape(b)) * b,
    lambda a, b: tf.reverse(a, [1]) * 0.5 + b[..., ::-1] * 0.5,
    lambda a, b: tf.unstack(tf.stack([a, b, a * b], 2), axis=2)[1],
    lambda a, b: tf.concat([a[:, 1:], b[:, :1]], 1),
    lambda a, b: tf.pad(a, [[0, 0], [1, 0], [0, 0]], constant_values=1e-7)[:, :-1],
    lambda a, b: (
        tf.ones_like(a) * b + tf.zeros_like(b) + tf.fill(tf.shape(a), b.dtype.as_numpy_dtype(0.1))
    ),
    lambda a, b: tf.cast(tf.cast(a, tf.float32) * tf.cast(b, tf.float32) / 2, a.dtype),
    lambda a, b: _doubled_slope(a) * tf.stop_gradient(tf.tanh(b)),
    lambda a, b: tf.cond(tf.size(a) > 20, lambda: tf.tanh(a) * b, lambda: a - b),
    _looped,
    _checked,
    _through_batches,
]
# Rounding can tip these over a corner, so they only get the function's own arguments.
CORNERED = [
    lambda a, b: tf.nn.relu(a) - tf.nn.relu6(3 * b) / 4,
    lambda a, b: tf.nn.leaky_relu(a, 1.5) + tf.nn.selu(b),
    lambda a, b: tf.maximum(a, b) * tf.sign(b) + tf.minimum(a, 0.25),
    lambda a, b: tf.where((a > b) | ~(a < 1), tf.abs(a), tf.floor(b)),
    lambda a, b: tf.math.divide_no_nan(a, tf.round(b)),
    lambda a, b: a * tf.cast(tf.reduce_all(tf.math.is_finite(b)), a.dtype),
    lambda a, b: b * tf.cast(tf.argmax(a, -1), a.dtype)[..., None] / 16,
]


def run(seed, widened=False):
    """The results of two calls, with gradients and variables, and their tolerance."""
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    dtype = choose.choice(["float32"] * 6 + ["float16", "bfloat16", "float64"])
    inner = [choose.choice([1, 2, 3, 5]), choose.choice([1, 4, 7, 16, 33])]
    batch = choose.choice([None, None, 1, 3])
    sizes = [batch or choose.choice([0, 1, 2, 5]) for _ in range(2)]
    plan = [(choose.choice(CORNERED), 0, 1)]
    for count in range(3, choose.randint(4, 10 if "16" not in dtype else 6)):
        plan.append((choose.choice(SMOOTH), count - 1, choose.randrange(count)))
    dtype = "float64" if widened else dtype
    kept, differentiates = choose.randrange(len(plan) + 2), choose.random() < 0.7

    def values(*shape):
        return tf.constant(rng.integers(-16, 17, shape) / 8, dtype)

    weight = tf.Variable(tf.cast(values(*inner), tf.float32))
    total = tf.Variable(tf.zeros(inner))

    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            made = [
                x,
                tf.reverse(x, [2])
                * tf.cast(tf.round(weight) + weight - tf.stop_gradient(weight), dtype),
            ]
            for step, first, second in plan:
                made.append(step(made[first], made[second]))
        results = [made[-1], made[kept]]
        if differentiates:
            results += tape.gradient(made[-1], [x, weight], unconnected_gradients="zero")
        total.assign_add(tf.reduce_sum(tf.cast(made[-1], tf.float32), 0))
        results.append(total * 1)
        total.assign(total / 2)
        weight.assign_sub(tf.sign(weight) / 4)
        return [*results, total.read_value()]

    mode = choose.choice(["graph"] * 6 + ["nested", "eager"])
    if mode != "eager":
        signature = [tf.TensorSpec([batch, *inner], dtype)]
        function = inside = tf.function(function, signature, autograph=False)
        if mode == "nested":
            function = tf.function(lambda x: inside(-x * 2), signature, autograph=False)
    results = [result for size in sizes for result in function(values(size, *inner))]
    return results, {"float16": 0.03, "bfloat16": 0.25}.get(dtype, 2e-4)
