import pytest

from tests.fixes.harness import cured_by, eager_and_graph
from tests.simulator.helpers import assert_all_close, faults, normal, on

pytestmark = pytest.mark.device
NO_KERNEL = "Cannot assign a device"


def uses(v):
    """Reads between the updates, to show that their order holds."""
    import tensorflow as tf

    ones = tf.ones([2, 2], v.dtype)
    results = [v.read_value()]
    v[1:, 0].assign(ones[0] * 7)
    results.append(tf.gather(v, [2, 0]))
    v.scatter_add(tf.IndexedSlices(ones, [1, 1]))
    results.append(tf.gather_nd(v, [[1, 0]]))
    v.scatter_nd_sub([[0], [2]], ones)
    v[-1].assign(v[0])
    return [*results, v.sparse_read([[1], [0], [1]]), v.read_value()]


@eager_and_graph
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_slices_gathers_and_scatters(fixes_off, dtype, graph):
    import tensorflow as tf

    with tf.device("CPU"):
        expected = uses(tf.Variable(normal(3, 2).astype(dtype)))
    v = tf.Variable(normal(3, 2).astype(dtype))
    with pytest.raises(tf.errors.InvalidArgumentError, match=NO_KERNEL):
        on("GPU", lambda: uses(v), graph=graph)
    with cured_by("variable-ops"):
        assert_all_close(on("GPU", lambda: uses(v), graph=graph), expected, 0)
    assert "GPU" in v.device


def test_slice_assignment_in_a_loop(fixes_off):
    import tensorflow as tf

    v = tf.Variable(tf.ones(6))

    @tf.function
    def fill():
        for i in tf.range(2, 6):
            v[i].assign(v[i - 1] + v[i - 2])

    with cured_by("variable-ops"):
        fill()
    assert v.numpy().tolist() == [1, 1, 2, 3, 5, 8]


def test_a_bad_slice_is_an_error_and_changes_nothing():
    import tensorflow as tf

    v = tf.Variable([1.0, 2.0])
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of bounds"):
        tf.raw_ops.ResourceStridedSliceAssign(
            ref=v.handle, begin=[5], end=[6], strides=[1], value=1.0, shrink_axis_mask=1
        )
    assert v.numpy().tolist() == [1, 2]


def test_new_float64_and_complex_variables_live_on_the_cpu(fixes_off):
    import tensorflow as tf

    with cured_by("variable-ops"):
        made = [tf.Variable(tf.ones(2, dtype)) for dtype in ("float64", "complex128", "float32")]
    assert [variable.device[-5:] for variable in made] == ["CPU:0", "CPU:0", "GPU:0"]


def test_generator_ops(fixes_off):
    import tensorflow as tf

    def draws(device):
        with tf.device(device):
            generator = tf.random.Generator.from_seed(3)
            return [generator.binomial([4, 1], [9.0], [0.5]) for _ in range(2)]

    with pytest.raises(tf.errors.InvalidArgumentError, match=NO_KERNEL):
        draws("GPU")
    with cured_by("variable-ops"):
        assert_all_close(draws("GPU"), draws("CPU"), 0)


def keras_2():
    import tensorflow as tf

    return pytest.importorskip("tf_keras") if hasattr(tf.keras, "ops") else tf.keras


def embedding_model(keras, device, dtype):
    import tensorflow as tf

    with tf.device(device):
        layers = [keras.layers.Embedding(7, 3, dtype=dtype), keras.layers.Dense(1, dtype=dtype)]
        model = keras.Sequential([keras.Input((2,), dtype="int32"), *layers])
    model.set_weights([normal(*weight.shape) for weight in model.weights])
    return model


def train(model, device, make_optimizer):
    import numpy as np
    import tensorflow as tf

    with tf.device(device):
        model.compile(make_optimizer(), "mse")
        for step in range(3):  # Repeated ids, and rows that a step leaves out.
            model.train_on_batch(np.array([[1, 5], [step, 1]]), normal(2, 2, 1))
    return model.get_weights()


@pytest.mark.parametrize(
    ("name", "options", "dtype"),
    [
        pytest.param("Adagrad", {}, "float32", marks=pytest.mark.matrix),
        pytest.param("Adam", {}, "float64", marks=pytest.mark.matrix),
        ("Adam", {}, "float32"),
        ("Adamax", {}, "float32"),
        ("Adadelta", {"learning_rate": 1.0}, "float32"),
        ("Ftrl", {"learning_rate": 0.1}, "float32"),
        ("RMSprop", {"momentum": 0.5, "centered": True}, "float32"),
        ("SGD", {"momentum": 0.9}, "float32"),
        ("SGD", {"momentum": 0.9}, "float64"),
    ],
)
def test_legacy_optimizers_train_an_embedding(fixes_off, name, options, dtype):
    import tensorflow as tf

    keras = keras_2()

    def make():
        return getattr(keras.optimizers.legacy, name)(**options)

    expected = train(embedding_model(keras, "CPU", dtype), "CPU", make)
    with faults():
        model = embedding_model(keras, "GPU", dtype)
        with pytest.raises(tf.errors.InvalidArgumentError, match=NO_KERNEL):
            train(model, "GPU", make)
        with cured_by("variable-ops"):
            assert_all_close(train(model, "GPU", make), expected, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_current_optimizer_trains_an_embedding(dtype):
    import tensorflow as tf

    keras = tf.keras
    namespace = getattr(keras.optimizers, "experimental", keras.optimizers)
    namespace = namespace if tf.__version__ < "2.12" else keras.optimizers
    for name in "Adadelta Adafactor Adagrad Adam AdamW Adamax Ftrl Nadam RMSprop SGD".split():  # noqa: SIM905
        weights = [
            train(embedding_model(keras, device, dtype), device, getattr(namespace, name))
            for device in ("GPU", "CPU")
        ]
        assert_all_close(*weights, 1e-5)


def test_a_sparse_update_moves_only_its_rows(fixes_off):
    import tensorflow as tf

    from tests.simulator.test_kernels import need_variable_kernels

    need_variable_kernels()
    table, sums = tf.Variable(tf.ones([100, 2])), tf.Variable(tf.zeros([100, 2]))
    with faults("error:AssignVariableOp"), cured_by("variable-ops"):
        tf.raw_ops.ResourceSparseApplyAdagrad(
            var=table.handle, accum=sums.handle, lr=1.0, grad=[[3.0, 3], [4, 4]], indices=[7, 7]
        )
    assert table.numpy()[6:9, 0] == pytest.approx([1, -0.8, 1]) and sums.numpy().sum() == 50
