import random

import pytest

from tests.fixes.harness import cured_by, eager_and_graph
from tests.simulator.helpers import assert_all_close, normal, on, with_gradients

pytestmark = pytest.mark.device


def image_op(name, seed):
    """The op as a function of an image, a filter and the layout."""
    import tensorflow as tf

    choose = random.Random(seed).choice
    padding, stride = choose(["SAME", "VALID"]), choose([1, 2])

    def spread(layout, *pair):
        return [1, 1, *pair] if layout == "NCHW" else [1, *pair, 1]

    def with_filter(result, w):  # So that the filter has a gradient.
        return result * tf.reduce_sum(w)

    return {
        "conv": lambda x, w, layout: tf.nn.conv2d(x, w, [stride, 1], padding, layout),
        "dilated": lambda x, w, layout: (
            tf.nn.conv2d(x, w, 1, padding, layout, [2, stride])
            if layout == "NCHW"
            else tf.nn.convolution(x, w, 1, padding, dilations=[2, stride])
        ),
        "depthwise": lambda x, w, layout: tf.nn.depthwise_conv2d(
            x, w, spread(layout, stride, stride), padding, layout
        ),
        "average": lambda x, w, layout: with_filter(
            tf.nn.avg_pool2d(x, [2, 3], stride, padding, layout), w
        ),
        "max": lambda x, w, layout: with_filter(
            tf.nn.max_pool2d(x, [2, 3], stride, padding, layout), w
        ),
        "max_v2": lambda x, w, layout: with_filter(
            tf.raw_ops.MaxPoolV2(
                input=x,
                ksize=spread(layout, 2, 3),
                strides=spread(layout, stride, 1),
                padding=padding,
                data_format=layout,
            ),
            w,
        ),
        "blocks": lambda x, w, layout: with_filter(tf.nn.space_to_depth(x, 2, layout), w),
    }[name]


def check(name, device, dtype, graph):
    import tensorflow as tf

    op = image_op(name, f"{name}{device}{graph}")
    x, w = normal(2, 3, 8, 10).astype(dtype), normal(3, 2, 3, 2).astype(dtype)

    def channels_last(x, w):
        return tf.transpose(op(tf.transpose(x, [0, 2, 3, 1]), w, "NHWC"), [0, 3, 1, 2])

    channels_first = with_gradients(lambda x, w: op(x, w, "NCHW"))
    expected = on("CPU", with_gradients(channels_last), x, w)
    with pytest.raises(tf.errors.OpError):
        on(device, channels_first, x, w, graph=graph)
    with cured_by("channels-first"):
        assert_all_close(on(device, channels_first, x, w, graph=graph), expected, 1e-3)


@eager_and_graph
@pytest.mark.parametrize("name", ["conv", "dilated", "depthwise", "average", "max", "blocks"])
def test_a_type_that_the_gpu_lacks(fixes_off, name, graph):
    check(name, "GPU", "float64", graph)


@pytest.mark.matrix
@eager_and_graph
@pytest.mark.parametrize(
    ("name", "device"), [("max_v2", "GPU"), ("conv", "CPU"), ("dilated", "CPU")]
)
def test_an_op_that_the_gpu_lacks_or_that_was_sent_to_the_cpu(fixes_off, name, device, graph):
    check(name, device, "float32", graph)


def test_keras_conv1d(fixes_off):
    import tensorflow as tf

    x = normal(2, 3, 9).astype("float64")
    layer = tf.keras.layers.Conv1D(2, 3, data_format="channels_first", dtype="float64")
    layer.build(x.shape)
    expected = tf.nn.conv1d(x.transpose(0, 2, 1), layer.get_weights()[0], 1, "VALID")
    with pytest.raises(tf.errors.OpError):
        layer(x)
    with cured_by("channels-first"):
        assert_all_close([layer(x)], [expected.numpy().transpose(0, 2, 1)])


def test_what_the_gpu_can_do_stays_there():
    import tensorflow as tf

    from tfmetal_compat.runtime import rule_book

    before = rule_book.fired["channels-first"]
    for graph in (False, True):
        on(
            "GPU",
            lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME", "NCHW"),
            normal(1, 2, 4, 4),
            graph=graph,
        )
    assert rule_book.fired["channels-first"] == before
