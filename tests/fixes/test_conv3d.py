"""3-D ops against TensorFlow's CPU kernels, on both routes."""

import itertools
import random

import numpy as np
import pytest

import tfmetal_compat

ROUTE = "TFMETAL_COMPAT_CONV3D"
OPS_3D = {"Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2", "MaxPool3D"}
OPS_3D |= {"MaxPool3DGrad", "AvgPool3D", "AvgPool3DGrad"}
# What a function's signature leaves unknown; None is an eager call.
UNKNOWN = {"eager": None, "static": (), "batch": (0,), "volume": (0, 1, 2, 3)}


def draw_case(seed, kind):
    rng = random.Random(f"{kind}{seed}")
    window = [rng.randint(1, 3) for _ in range(3)]
    dilated = kind == "conv" and rng.random() < 0.4
    dilations = [rng.randint(1, 3) if dilated else 1 for _ in range(3)]
    sizes = [(k - 1) * d + rng.randint(1, 7) for k, d in zip(window, dilations)]
    return {
        "kind": kind,
        "image": [rng.randint(1, 4), *sizes, rng.randint(1, 3)],
        "window": window,
        "strides": [rng.choice([1, 1, 2, 2, 3]) for _ in range(3)],
        "dilations": dilations,
        "padding": rng.choice(["SAME", "VALID"]),
        "first": rng.random() < 0.5,
    }


def plain_case(kind, image, **changes):
    case = {"kind": kind, "image": image, "window": [3, 2, 2], "strides": [1, 1, 1]}
    return {**case, "dilations": [1, 1, 1], "padding": "SAME", "first": False, **changes}


def raw_op(case, image, kernel):
    """The op as the case asks for it, between channels-last tensors."""
    import tensorflow as tf

    def full(values):
        return [1, 1, *values] if case["first"] else [1, *values, 1]

    attrs = {"strides": full(case["strides"]), "padding": case["padding"]}
    attrs["data_format"] = "NCDHW" if case["first"] else "NDHWC"
    image = tf.transpose(image, [0, 4, 1, 2, 3]) if case["first"] else image
    if case["kind"] == "conv":
        result = tf.nn.conv3d(image, kernel, dilations=full(case["dilations"]), **attrs)
    else:
        op = tf.raw_ops.MaxPool3D if case["kind"] == "max" else tf.raw_ops.AvgPool3D
        result = op(input=image, ksize=full(case["window"]), **attrs)
    return tf.transpose(result, [0, 2, 3, 4, 1]) if case["first"] else result


def stock_op(case, image, kernel):
    """The same from what the CPU has: dilation is a larger kernel with zeros between."""
    import tensorflow as tf

    if max(case["dilations"]) == 1:
        return raw_op({**case, "first": False}, image, kernel)
    for axis, (size, dilation) in enumerate(zip(case["window"], case["dilations"])):
        spacing = np.eye((size - 1) * dilation + 1, dtype="float32")[:, ::dilation]
        kernel = tf.experimental.numpy.moveaxis(tf.tensordot(spacing, kernel, [1, axis]), 0, axis)
    widths = [(0, 0)] * 5
    for axis in range(3) if case["padding"] == "SAME" else ():
        size, stride = image.shape[axis + 1], case["strides"][axis]
        total = max((-(-size // stride) - 1) * stride + kernel.shape[axis] - size, 0)
        widths[axis + 1] = (total // 2, total - total // 2)
    return tf.nn.conv3d(tf.pad(image, widths), kernel, [1, *case["strides"], 1], "VALID")


def with_gradients(op, case, order=1):
    import tensorflow as tf

    def compute(image, kernel):
        with tf.GradientTape() as outer:
            outer.watch([image, kernel])
            with tf.GradientTape() as tape:
                tape.watch([image, kernel])
                result = op(case, image, kernel)
                loss = tf.reduce_sum(tf.sin(result * 0.3 + 1))
            grads = tape.gradient(loss, [image, kernel], unconnected_gradients="zero")
            penalty = sum(tf.reduce_sum(grad * grad) for grad in grads) if order == 2 else None
        if order == 2:
            grads += outer.gradient(penalty, [image, kernel], unconnected_gradients="zero")
        return [result, *grads]

    return compute


def check(case, mode, order=1, dtype="float32", tolerance=1e-4):
    """Compares with the CPU, and returns the 3-D ops that ran as such."""
    import tensorflow as tf

    from tfmetal_compat.fixes import shim
    from tfmetal_compat.graph import recording

    rng = np.random.default_rng(0)
    image = rng.integers(-4, 5, case["image"]).astype("float32") / 2  # With many ties.
    filters = case.get("filters", 2)
    kernel = rng.integers(-8, 9, [*case["window"], image.shape[4], filters]).astype("float32") / 8
    with shim.fixes_off(), tf.device("/CPU:0"):
        expected = with_gradients(stock_op, case, order)(tf.constant(image), tf.constant(kernel))
    compute = with_gradients(raw_op, case, order)
    inputs = [tf.cast(image, dtype), tf.cast(kernel, dtype)]
    if UNKNOWN[mode] is not None:
        shape = [None if axis in UNKNOWN[mode] else n for axis, n in enumerate(image.shape)]
        kernel_shape = [None] * 5 if "unknown kernel" in case else kernel.shape
        signature = [tf.TensorSpec(shape, dtype), tf.TensorSpec(kernel_shape, dtype)]
        compute = tf.function(compute, autograph=False).get_concrete_function(*signature)
    with recording.record(fresh=True) as run:
        found = compute(*inputs)
    for ours, theirs in zip(found, expected):
        assert ours.shape == theirs.shape and ours.dtype == dtype, case
        limit = tolerance * max(np.abs(theirs).max(), 1)
        np.testing.assert_allclose(tf.cast(ours, "float32"), theirs, atol=limit, err_msg=str(case))
    return OPS_3D.intersection(node.op for node in run.nodes)


def cut_small(monkeypatch, dimension=65_536):
    from tfmetal_compat.fixes.conv3d import blocks

    monkeypatch.setattr(blocks, "SMALL_BYTES", 0)
    monkeypatch.setattr(blocks, "MAX_DIMENSION", dimension)


@pytest.mark.matrix
@pytest.mark.device
@pytest.mark.parametrize("kind", ["conv", "max", "avg"])
def test_channels_first_fails_without_the_fix_and_runs_on_the_gpu_with_it(fixes_off, kind):
    import tensorflow as tf

    case = plain_case(kind, [2, 4, 5, 4, 2], first=True, strides=[2, 1, 2])
    with pytest.raises(tf.errors.OpError, match=r"N.?HWC"):
        raw_op(case, tf.ones(case["image"]), tf.ones([3, 2, 2, 2, 2]))
    tfmetal_compat.enable()
    assert not check(case, "eager")
    assert not check(case, "batch")
    assert tfmetal_compat.status()["fixes"]["conv3d"]["route"] == "gpu"


def check_drawn_cases(kind, mode, seeds, monkeypatch):
    for seed in seeds:
        with monkeypatch.context() as patch:
            if seed % 2:
                cut_small(patch)
            assert not check(draw_case(f"{mode}{seed}", kind), mode)


@pytest.mark.device
@pytest.mark.parametrize("mode", UNKNOWN)
@pytest.mark.parametrize("kind", ["conv", "max", "avg"])
def test_gpu_route_matches_the_cpu(kind, mode, monkeypatch):
    count = {"eager": 12, "static": 3, "batch": 1, "volume": 1}[mode]
    check_drawn_cases(kind, mode, range(1, count + 1), monkeypatch)


@pytest.mark.slow
@pytest.mark.device
@pytest.mark.parametrize("mode", UNKNOWN)
@pytest.mark.parametrize("kind", ["conv", "max", "avg"])
def test_gpu_route_matches_the_cpu_on_many_more_cases(kind, mode, monkeypatch):
    check_drawn_cases(kind, mode, range(100, 170 if mode == "eager" else 106), monkeypatch)


@pytest.mark.device
@pytest.mark.parametrize("kind", ["conv", "max", "avg"])
def test_cpu_route_matches_the_cpu(fixes_off, kind, monkeypatch):
    monkeypatch.setenv(ROUTE, "cpu")
    tfmetal_compat.enable()
    for seed, mode in enumerate(["eager"] * 10 + ["static", "volume"]):
        assert check(draw_case(seed, kind), mode)
    assert tfmetal_compat.status()["fixes"]["conv3d"]["route_reason"] == f"{ROUTE}=cpu"


@pytest.mark.device
@pytest.mark.parametrize("route", ["gpu", "cpu"])
def test_second_derivatives(fixes_off, route, monkeypatch):
    monkeypatch.setenv(ROUTE, route)
    tfmetal_compat.enable()
    for kind, mode in itertools.product(["conv", "max", "avg"], ["eager", "static"]):
        dilations = [2, 1, 2] if kind == "conv" else [1, 1, 1]
        case = plain_case(kind, [2, 6, 4, 5, 2], first=True, strides=[2, 2, 1], dilations=dilations)
        check(case, mode, order=2)


@pytest.mark.device
@pytest.mark.parametrize("kind", ["conv", "max", "avg"])
def test_windows_far_apart_stand_where_the_cpu_puts_them(kind):
    case = plain_case(kind, [1, 8, 9, 8, 1], window=[1, 1, 2], strides=[4, 3, 4])
    assert not check(case, "eager")


@pytest.mark.device
@pytest.mark.parametrize("route", [pytest.param("gpu", marks=pytest.mark.slow), "cpu"])
def test_half_precision(fixes_off, route, monkeypatch):
    monkeypatch.setenv(ROUTE, route)
    tfmetal_compat.enable()
    for kind in ("conv", "max", "avg"):
        case = plain_case(kind, [2, 4, 4, 4, 2], first=kind == "conv", strides=[2, 2, 2])
        assert bool(check(case, "eager", dtype="float16", tolerance=1e-2)) == (route == "cpu")


@pytest.mark.device
def test_no_dimension_passes_the_limit(monkeypatch):
    from tfmetal_compat.graph import op_defs

    largest, stock = [], op_defs.call

    def watched(op_type, attrs, *inputs):
        result = stock(op_type, attrs, *inputs)
        if "3D" not in op_type:
            largest.extend(max(t.shape) for t in (*inputs, result) if hasattr(t, "shape"))
        return result

    monkeypatch.setattr(op_defs, "call", watched)
    tall = plain_case("conv", [3, 30_000, 1, 1, 1], window=[3, 1, 1])
    wide = plain_case("conv", [1, 2, 1, 1, 1], window=[2, 1, 1], filters=65_537)
    deep = plain_case("conv", [1, 2, 1, 1, 40_000], window=[2, 1, 1], filters=1)
    for case in (tall, {**tall, "kind": "avg", "image": [1, 70_000, 1, 1, 1]}, wide, deep):
        assert not check(case, "eager", tolerance=2e-3)
    assert 30_000 <= max(largest) <= 65_536


@pytest.mark.device
def test_an_unknown_batch_is_split_as_the_function_runs(monkeypatch):
    cut_small(monkeypatch, dimension=8)
    assert not check(plain_case("conv", [7, 9, 3, 3, 2], strides=[2, 1, 1]), "batch")


@pytest.mark.slow
@pytest.mark.device
def test_a_kernel_of_unknown_shape():
    for strides, dilations in [([1, 2, 1], [2, 1, 1]), ([1, 1, 4], [1, 1, 1])]:
        case = plain_case("conv", [2, 6, 4, 8, 2], strides=strides, dilations=dilations)
        assert not check({**case, "unknown kernel": True}, "static")
    check(
        plain_case("conv", [2, 6, 4, 4, 2], strides=[2, 1, 1], **{"unknown kernel": True}), "static"
    )


@pytest.mark.device
def test_unsound_ops_keep_their_errors():
    import tensorflow as tf

    image, ones = tf.ones([1, 4, 4, 4, 3]), [1] * 5
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"channels|depth"):
        tf.nn.conv3d(image, tf.ones([2, 2, 2, 2, 4]), ones, "SAME")
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        tf.nn.conv3d(image, tf.ones([7, 2, 2, 3, 4]), ones, "VALID")
    with pytest.raises(tf.errors.InvalidArgumentError, match="out_backprop"):
        tf.nn.conv3d_transpose(image, tf.ones([2, 2, 2, 1, 3]), [1, 9, 4, 4, 1], ones, "SAME")
    assert tf.nn.conv3d(image[:0], tf.ones([2, 2, 2, 3, 4]), ones, "SAME").shape == (0, 4, 4, 4, 4)
