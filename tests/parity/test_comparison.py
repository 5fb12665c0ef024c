import pytest

np = pytest.importorskip("numpy")

from tfmetal_compat._core.comparison import compare, worst_of  # noqa: E402

pytestmark = pytest.mark.no_tensorflow


def values(size=1000, seed=0):
    reference = np.random.default_rng(seed).normal(size=size)
    return reference, reference.astype("float32")


@pytest.mark.matrix
def test_one_bad_value_in_a_million_shows():
    reference, cpu = values(1_000_000)
    device = cpu.copy()
    device[765_432] += 0.001
    found = compare(device, reference, cpu, output="y")
    assert (found.ok, found.wrong, found.worst.index) == (False, 1, (765_432,))
    assert (found.worst.device, found.worst.cpu) == (device[765_432], cpu[765_432])


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_a_bias_of_a_thousandth_shows_at_any_scale(scale):
    reference = values()[0] * scale
    cpu = reference.astype("float32")
    assert compare(cpu, reference, cpu).ok
    assert not compare(cpu * np.float32(1.001), reference, cpu).ok


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("seed", range(5))
def test_a_few_units_in_the_last_place_pass(dtype, seed):
    reference = values(seed=seed)[0]
    cpu = reference.astype(dtype)
    steps = np.random.default_rng(seed).integers(-4, 5, cpu.size).astype(dtype)
    assert compare(cpu + steps * np.spacing(cpu), reference, cpu, magnitude=0).ok


def test_another_order_of_summation_passes_and_tf32_does_not():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype("float32") for shape in ((32, 512), (512, 32)))
    reference, terms = a.astype(float) @ b, np.abs(a) @ np.abs(b)
    in_sequence = np.cumsum(a[:, :, None] * b, axis=1, dtype="float32")[:, -1]
    assert compare(in_sequence, reference, a @ b, magnitude=terms).ok
    a10, b10 = (x.astype("float16").astype("float32") for x in (a, b))  # TF32's ten bits.
    assert not compare(a10 @ b10, reference, a @ b, magnitude=terms).ok


def test_an_error_that_the_cpu_makes_too_is_not_the_devices():
    reference, exact = values()
    rng = np.random.default_rng(1)
    cpu, device = (exact + rng.normal(0, 1e-3, exact.size).astype("float32") for _ in range(2))
    assert compare(device, reference, cpu).ok
    assert not compare(device, reference, exact).ok


def test_one_bad_cpu_value_excuses_no_other():
    reference, cpu = values()
    device = cpu.copy()
    cpu[3] += 100
    device[4] += 0.01
    assert compare(device, reference, cpu).worst.index == (4,)


@pytest.mark.parametrize(
    ("device", "reference", "cpu", "ok"),
    [
        (np.nan, np.nan, np.nan, True),
        (0.0, np.nan, np.nan, False),
        (np.nan, 1.0, 1.0, False),
        (np.inf, -np.inf, -np.inf, False),
        (np.inf, 1e60, np.inf, True),  # It overflows float32.
        (3e38, 1e60, np.inf, False),
        (np.nan, 1.0, np.nan, True),  # The CPU overflows on the way, too.
        (0.0, 1e-40, 1e-40, True),  # A flushed subnormal.
        (0.0, 1e-30, 1e-30, False),
    ],
)
def test_the_edges_of_the_number_line(device, reference, cpu, ok):
    assert compare(np.float32(device), reference, np.float32(cpu), magnitude=0).ok == ok


def test_integers_shapes_and_empty_tensors():
    big = np.array([2**62, 5])
    assert compare(big, big).ok
    assert compare(big + np.array([1, 0]), big).worst.device == 2**62 + 1
    assert compare(np.zeros((0, 3), "float32"), np.zeros((0, 3))).ok
    wrong_shape = compare(np.zeros((3, 1), "float32"), np.zeros(3))
    assert "shape (3, 1), not (3,)" in wrong_shape.message
    assert worst_of([compare(big, big), wrong_shape]).message == wrong_shape.message
