"""Model files and data: the ordinary variations work, and bad ones get one line that says why."""

import json
import tracemalloc
import zipfile

import numpy as np
import pytest

from tests.model.support import check, keras, layers_of, mlp, needs_a_lost_relu
from tfmetal_compat.errors import InputError
from tfmetal_compat.models.source import Source

X = np.random.default_rng(0).normal(size=(12, 4))
Y = np.arange(12) % 3


def refused(match, action, *arguments, **options):
    with pytest.raises(InputError, match=match) as caught:
        action(*arguments, **options)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 700


def archive(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name.replace("_", "."), content)
    return path


def prepared(model, *data, **options):
    from tfmetal_compat.models import loading
    from tfmetal_compat.models.tracing import Traces

    source = Source(model, *data, **options)
    traces = Traces(loading.load(source), source)
    return traces.data, traces.target_rows


def save(model, path):
    """Keras 2.11 and 2.12 write HDF5 under either name."""
    plain = path.with_name(f"model{path.suffix.lower()}")
    model.save(str(plain))
    return plain.rename(path)


def test_bad_model_files_are_refused_without_tensorflow(tmp_path):
    import h5py

    whole = archive(tmp_path / "whole.keras", config_json="{}" + " " * 999).read_bytes()
    contents = {"empty.keras": b"", "cut.keras": whole[:-40], "text.h5": b"hello, world"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    with h5py.File(tmp_path / "m.weights.h5", "w") as file:
        file["layers/w"] = np.zeros(1000)
    (tmp_path / "cut.h5").write_bytes((tmp_path / "m.weights.h5").read_bytes()[:3000])
    archive(tmp_path / "lambda.keras", config_json=json.dumps([{"class_name": "__lambda__"}]))
    archive(tmp_path / "pickle.keras", config_json="{}", model_weights_npz="")
    archive(tmp_path / "bomb.keras", config_json="{}", model_weights_h5=bytes(20_000_000))
    causes = {
        "missing.keras": "does not exist",
        "empty.keras": "is empty",
        "cut.keras": "truncated",
        "cut.h5": "truncated",
        "text.h5": "is not a .keras file",
        "m.weights.h5": "weights only",
        ".": "no saved_model.pb",
        "lambda.keras": "--allow-code",
        "pickle.keras": "--allow-code",
        "bomb.keras": "past the limit of 0.01 GiB",
    }
    for name, cause in causes.items():
        refused(cause, Source(tmp_path / name, max_unpacked=0.01).check_files)


def test_bad_data_files_are_refused_without_tensorflow(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    for name, write in {"cut.npy": np.save, "cut.npz": np.savez}.items():
        write(tmp_path / name, X)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
    (tmp_path / "table.csv").write_text("1,2,3,4\n")
    causes = {"objects": "pickled", "cut": "truncated", "table": "not a .npy", "no": "not exist"}
    for path in [*tmp_path.iterdir(), tmp_path / "no.npy"]:
        refused(causes[path.stem], Source(None, path).check_files)


@pytest.mark.device
@pytest.mark.matrix
@pytest.mark.parametrize("name", ["mod\u00e8le final.KERAS", "model.H5"])
def test_a_file_is_checked_and_left_alone(fixes_off, tmp_path, name):
    needs_a_lost_relu()
    path = save(mlp(), tmp_path / name)
    before = path.read_bytes()
    report = check(path, steps=0)
    assert (report.subject, layers_of(report)) == (name, {"hidden"})
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.device
def test_a_keras_2_file_under_keras_3(fixes_off, tmp_path):
    if not hasattr(keras(), "ops"):
        pytest.skip("This is Keras 2.")
    metadata = json.dumps({"keras_version": "2.15.0"})
    path = archive(tmp_path / "old.keras", config_json="{}", metadata_json=metadata)
    refused("saved by Keras 2 .*TF_USE_LEGACY_KERAS=1", check, path)


@pytest.mark.device
@pytest.mark.parametrize("name", ["own.keras", "own.h5"])
def test_custom_layers(fixes_off, tmp_path, name):
    k = keras()
    code = (
        f"import {k.__name__} as keras\n"
        "class Twice(keras.layers.Layer):\n"
        "    def call(self, x):\n"
        "        return 2 * x\n"
    )
    (tmp_path / "my layers.py").write_text(code)
    space = {"__name__": "elsewhere"}
    exec(code, space)
    path = save(k.Sequential([k.Input((4,)), space["Twice"]()]), tmp_path / name)
    refused("unknown custom layer or function 'Twice'", check, path)
    assert check(path, custom_objects=tmp_path / "my layers.py").ok
    assert check(path, custom_objects={"Twice": space["Twice"]}, steps=0).ok


@pytest.mark.device
@pytest.mark.parametrize("name", ["lambda.keras", "lambda.h5"])
def test_a_file_s_code_runs_only_when_allowed(fixes_off, tmp_path, name):
    k, marker = keras(), tmp_path / "ran"
    function = eval(f"lambda x: (open({str(marker)!r}, 'w').close(), x * 2)[1]")
    path = save(k.Sequential([k.Input((4,)), k.layers.Lambda(function, (4,))]), tmp_path / name)
    marker.unlink(missing_ok=True)
    refused("--allow-code", check, path)
    assert not marker.exists()
    assert check(path, allow_code=True, steps=0).ok and marker.exists()


@pytest.mark.device
def test_ordinary_variations_of_data(fixes_off, tmp_path):
    model, plain = mlp(), X.astype("float32")
    np.save(tmp_path / "f.npy", np.asfortranarray(X.astype(">f8")))
    np.savez(tmp_path / "both.npz", X_train=X, y_train=Y)
    np.savez_compressed(tmp_path / "packed.npz", np.asfortranarray(X), Y[:, None])
    for given in (X, X.tolist(), [X], *tmp_path.iterdir()):
        data, targets = prepared(model, given)
        np.testing.assert_array_equal(data.arrays[0], plain)
        if str(given).endswith("npz"):
            np.testing.assert_array_equal(targets[0], Y)
    assert prepared(model, X.astype("int64"))[0].arrays[0].dtype == "float32"
    data, targets = prepared(model, X[0], 2)
    assert (data.arrays[0].shape, targets[0].tolist()) == ((1, 4), [2])
    assert layers_of(check(model, X[0], 2)) == {"hidden"}


@pytest.mark.device
def test_data_that_does_not_fit(fixes_off):
    k, model = keras(), mlp()
    refused(r"shape \(12, 3\), but .* needs \(None, 4\)", prepared, model, X[:, :3])
    refused("samples above 0", prepared, model, X[:0])
    refused("needs float32", prepared, model, X.astype(str))
    refused("12 samples, but the labels have shape", prepared, model, X, Y[:5])
    refused("run from 1 to 3, but it has 3 classes", prepared, model, X, Y + 1)
    refused(r"labels have shape \(12, 3\)", prepared, model, X, np.eye(3)[Y])
    refused("arrays are named", prepared, model, {"a": X, "b": X})
    refused("Leave out the batch axis", prepared, model, input_shape=(2, 4))
    refused("batch_size must be", check, model, batch_size=0)
    refused("not a dict", check, {})
    table = k.Sequential([k.Input((2,), dtype="int32"), k.layers.Embedding(5, 2, name="table")])
    refused("'table' fails on the CPU too: .*9", check, table, np.full((3, 2), 9))


@pytest.mark.device
def test_large_data_is_sampled_with_its_labels(fixes_off, tmp_path):
    model, rows = mlp("mse"), 3_000_000
    x = np.repeat(np.arange(rows, dtype="float32")[:, None], 4, axis=1)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "y.npz", y=x[:, :3])
    np.savez_compressed(tmp_path / "zeros.npz", x=np.zeros_like(x))
    np.savez_compressed(tmp_path / "fortran.npz", x=np.zeros_like(x, order="F"))
    tracemalloc.start()
    data, targets = prepared(model, tmp_path / "x.npy", tmp_path / "y.npz")
    assert len(prepared(model, tmp_path / "zeros.npz", max_unpacked=0.01)[0].arrays[0]) == 256
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 5
    assert len(data.arrays[0]) == 256 and data.arrays[0].max() > rows / 2
    np.testing.assert_array_equal(data.arrays[0][:, :3], targets[0])
    refused("past the limit", prepared, model, tmp_path / "fortran.npz", max_unpacked=0.01)


@pytest.mark.device
def test_data_made_from_the_signature(fixes_off):
    k = keras()
    ids, x = k.Input((None,), name="ids"), k.Input((None, 3), name="x")
    model = k.Model([ids, x], [k.layers.Embedding(50, 3)(ids), k.layers.Dense(3)(x)])
    data, _ = prepared(model, input_shape={"ids": (7,)})
    made_ids, made_x = data.arrays
    assert (made_ids.shape[1:], made_x.shape[1:]) == ((7,), (32, 3))
    assert set(np.unique(made_ids)) == set(range(1, 50))
    assert made_x.min() < -1 and made_x.max() > 1
    refused("Did you mean 'ids'", prepared, model, input_shape={"id": (7,)})


@pytest.mark.device
def test_a_column_of_nan_is_no_pass():
    import numpy as np

    from tests.model.support import check, faults, mlp

    x = np.ones((8, 4), "float32")
    x[:, 2] = np.nan
    with faults("scale:MatMul"):
        report = check(mlp(), x)
    assert not report.ok and "NaN" in report.unchecked[0]


@pytest.mark.device
def test_after_the_import_a_raw_check_has_keras_unpatched():
    from tests.model.support import check, faults, keras, mlp

    model = mlp(None)
    model.compile(keras().optimizers.Adam(), "mse")
    with faults("scale:Sqrt"):
        assert [culprit.ops for culprit in check(model).culprits] == [("Sqrt",)]


@pytest.mark.device
def test_a_ctc_model_takes_its_labels_and_passes_only_where_it_can_train():
    import keras as k  # Keras 3, even if an earlier test has imported tf_keras.
    import numpy as np

    from tests.model.support import check

    if not hasattr(k.losses, "CTC"):
        pytest.skip("It needs Keras 3.")
    model = k.Sequential([k.Input((6, 3)), k.layers.Dense(4)])
    model.compile("sgd", k.losses.CTC())
    data = np.random.default_rng(0).normal(size=(2, 6, 3)), np.array([[1, 2], [3, 1]])
    assert not check(model, *data).ok
    assert check(model, *data, with_fixes=True).ok
