"""Real TensorFlow beside plugins that cannot load."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests import support
from tests.doctor import folders
from tfmetal_compat.doctor.explain import explain
from tfmetal_compat.install import environment, links

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs the simulator's library")

LIBRARY = Path("tensorflow-plugins", "libmetal_plugin.so")
TRAIN = """
    import json, tfmetal_compat
    import tensorflow as tf
    from tensorflow.python.client import pywrap_tf_session

    assert not hasattr(pywrap_tf_session.TF_LoadLibrary, "__wrapped__")
    weight = tf.Variable(0.0)
    for _ in range(30):
        with tf.GradientTape() as tape:
            loss = (weight - 3.0) ** 2
        weight.assign_sub(0.25 * tape.gradient(loss, weight))
    assert abs(weight.numpy() - 3) < 1e-3
    guard = tfmetal_compat.status()["fixes"]["plugin-guard"]
    print(json.dumps({"gpus": len(tf.config.list_physical_devices("GPU")), **guard}))
"""


def with_sites(env, *sites):
    return {**env, "PYTHONPATH": os.pathsep.join([*map(str, sites), env["PYTHONPATH"]])}


def site_with(tmp_path, data):
    site = tmp_path / "site-packages"
    (site / LIBRARY).parent.mkdir(parents=True)
    (site / LIBRARY).write_bytes(data)
    return site


def copy_of_the_simulator(tmp_path):
    built = support.simulated()["PYTHONPATH"].split(os.pathsep)[0]
    return Path(shutil.copytree(built, tmp_path / "site-packages"))


def train(env, code=TRAIN):
    result = support.script(code, env=env)
    warnings = [line for line in result.stderr.splitlines() if "tfmetal-compat: warning" in line]
    return json.loads(result.stdout.splitlines()[-1]), warnings


def test_without_the_guard_the_import_fails(tmp_path):
    env = with_sites(support.plain(TFMETAL_COMPAT_SKIP="plugin-guard"), site_with(tmp_path, b"x"))
    result = support.python("-c", "import tfmetal_compat, tensorflow", env=env)
    assert result.returncode == 1 and "libmetal_plugin.so" in result.stderr.splitlines()[-1]


@pytest.mark.matrix
def test_with_a_plugin_that_fails_to_load_keras_trains_on_the_cpu(tmp_path):
    site = site_with(tmp_path, b"not a library")
    fit = """
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    losses = model.fit(tf.ones((4, 2)), tf.fill((4, 1), 9.0), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    """
    found, (warning,) = train(with_sites(support.plain(), site), TRAIN + fit)
    assert (found["gpus"], found["active"]) == (0, True)
    assert "runs on the CPU" in warning and "file too short" in warning
    assert "pip install" in warning and "tensorflow-metal==" in warning
    assert [path.name for path in site.rglob("*.*")] == [LIBRARY.name]


def test_a_pair_that_the_table_rules_out_is_never_loaded(tmp_path):
    tensorflow = environment.installed_version(*environment.TENSORFLOW_DISTRIBUTIONS)
    pair = links.find("0.6.0", tensorflow)
    if pair is None:
        pytest.skip(f"TensorFlow {tensorflow} is newer than the table")
    site = copy_of_the_simulator(tmp_path)
    folders.add(site, "tensorflow-metal", "0.6.0")
    found, (warning,) = train(with_sites(support.plain(), site))
    assert found["gpus"] == 0
    assert "tensorflow-metal 0.6.0 does not load" in warning and pair.error in warning


def test_another_plugin_in_the_same_folder_still_loads(tmp_path):
    site = copy_of_the_simulator(tmp_path)
    other = (site / LIBRARY).rename((site / LIBRARY).with_name("libother.so"))
    (site / LIBRARY).write_bytes(other.read_bytes()[:5000])  # Loading this one would be fatal.
    found, (warning,) = train(with_sites(support.plain(), site))
    assert found["gpus"] == 1 and "truncated" in warning


@pytest.mark.slow
def test_without_the_guard_a_second_copy_aborts_the_import(tmp_path):
    env = with_sites(support.simulated(), copy_of_the_simulator(tmp_path))
    stock = support.python("-c", "import tensorflow", env=env)
    assert stock.returncode < 0
    assert [finding.name for finding in explain(stock.stderr)] == ["plugin-copies"]


def test_of_several_copies_one_that_works_is_loaded_once(tmp_path):
    broken = site_with(tmp_path / "first", b"x")
    second = copy_of_the_simulator(tmp_path / "second")
    env = with_sites(support.simulated(), broken, second)
    found, (warning,) = train(env)
    assert found["gpus"] == 1 and len(found["left_out"]) == 2
    assert f"Only {second / LIBRARY} was loaded" in warning


@pytest.mark.device
def test_a_working_plugin_is_left_alone():
    import tensorflow as tf

    from tfmetal_compat.fixes import plugin_guard

    assert tf.config.list_physical_devices("GPU")
    assert plugin_guard.details() == {"active": False, "left_out": {}}
