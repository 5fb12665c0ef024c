"""Grouping, scheduling and printing, each on its own. They need no device."""

import numpy as np
import pytest

pytestmark = pytest.mark.device


def planned(function, *shapes):
    """The graph's groups, and its kernels by launch. The first size of the first input is open."""
    from tfmetal_compat.fusion import compiler, grouping, operations, samples

    view = samples.Sample("", function, [np.ones(shape, "float32") for shape in shapes]).view()
    graph, kernels = compiler.plan(view)
    groups = grouping.find(graph, operations.find(graph))
    return [[operation.step.type for operation in group.operations] for group in groups], kernels


def test_a_group_ends_where_another_op_comes_between():
    import tensorflow as tf

    def function(x, w):
        hidden = tf.exp(-x)
        return tf.tanh(hidden @ w + hidden)

    assert planned(function, (2, 3), (3, 3))[0] == [["Neg", "Exp"], ["AddV2", "Tanh"]]


def test_a_gradient_fuses_although_the_batch_size_is_unknown():
    import tensorflow as tf

    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x * tf.tanh(tf.nn.softplus(x))
        return tape.gradient(y, x)

    assert len(planned(slope, (2, 3))[0]) == 1


def test_a_result_that_is_needed_sooner_does_not_split_a_group():
    import tensorflow as tf

    def function(x, w):
        shared = tf.exp(-x)
        return [(shared * x) @ w, tf.tanh(shared + x)]

    groups, kernels = planned(function, (2, 3), (3, 3))
    assert groups == [["Neg", "Exp", "Mul", "AddV2", "Tanh"]]
    assert [len(launch.outputs) for launch in kernels] == [2]


def test_only_short_rows_are_summed_in_a_kernel():
    import tensorflow as tf

    def centred(axis):
        return lambda x: x - tf.reduce_mean(x * x, axis, keepdims=True)

    assert planned(centred(1), (2, 64))[0] == [["Mul", "Mean", "Sub"]]
    assert (
        planned(centred(1), (2, 5000))[0] == planned(centred(0), (2, 64))[0] == [["Mul"], ["Sub"]]
    )


def test_independent_groups_share_a_launch_within_metals_limit_and_a_bound_on_memory(monkeypatch):
    from tfmetal_compat.fusion import scheduling

    def function(first, *others):
        return [first, *(x * x + 1 for x in others)]

    shapes = [(1,), *[(100 + size,) for size in range(20)]]
    assert [len(launch.groups) for launch in planned(function, *shapes)[1]] == [15, 5]
    monkeypatch.setattr(scheduling, "MOST_SHARED_BYTES", 2000)
    assert [len(launch.groups) for launch in planned(function, *shapes)[1]] == [2] * 10


def test_other_sizes_and_constants_give_the_same_text():
    from tfmetal_compat.fusion import samples

    texts = [
        [kernel.source for kernel in planned(samples.layer_norm, (2, n), (n,))[1].values()]
        for n in (32, 77)
    ]
    assert texts[0] and texts[0] == texts[1]


def test_every_kernel_keeps_to_metals_address_spaces(tmp_path):
    from scripts import check_address_spaces as check

    if check.find_clang() is None:
        pytest.skip("It needs clang 19 or later.")
    for text in check.texts():
        assert check.errors(text, tmp_path) == ""
    planted = text + "kernel void bad(device float* x) { thread float* y = x; }"
    assert "__private float" in check.errors(planted, tmp_path)
