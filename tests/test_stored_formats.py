"""What release 0.1.0 stored and offered still works. It wrote stored/0.1.0/; never edit those."""

import argparse
import importlib
import inspect
import json
import operator

import pytest

import tfmetal_compat
from tests import support
from tfmetal_compat import simulator
from tfmetal_compat._core import cache, settings
from tfmetal_compat.fixes import FIXES, culprit_record
from tfmetal_compat.install import environment

STORED = support.ROOT / "tests" / "stored" / "0.1.0"
INTERFACE = json.loads((STORED / "interface.json").read_text())


@pytest.mark.device
def test_its_verdicts_decide_the_routes_with_no_new_test(tmp_path, monkeypatch):
    monkeypatch.setenv(settings.CACHE, str(tmp_path))
    for path in (STORED / "verdicts").iterdir():
        stored = json.loads(path.read_text())
        cache.write_json(f"verdicts/{environment.fingerprint()}/{path.name}", stored)
    fixes = tfmetal_compat.status()["fixes"]
    assert fixes["slice-gradient"]["route_reason"] == "the GPU is wrong at rank 5"
    assert fixes["conv3d"]["route"] == "gpu"
    assert fixes["activations"]["route"] is None  # It was about other kernels.


@pytest.mark.no_tensorflow
def test_its_record_is_read_from_the_cache_and_a_new_one_outlasts_that(tmp_path, monkeypatch):
    monkeypatch.delenv(settings.CACHE)
    for name in ("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    record = json.loads((STORED / "record.json").read_text())
    here = {**environment.device_identity(), "simulated_faults": None}
    # A record applies only if its identity is equal, so a new key would orphan every old one.
    assert set(here) == set(record["identity"])
    cache.write_json("culprits/any.json", {**record, "identity": here})
    assert [(entry.name, entry.route) for entry in culprit_record.load()] == [("Exp", "reroute")]

    from tfmetal_compat.parity.results import Culprit, Report

    culprit_record.add(Report(culprits=[Culprit(("Log",), "mismatch")]))
    (cache.root() / "culprits" / "any.json").unlink()
    assert [entry.name for entry in culprit_record.load()] == ["Exp", "Log"]
    assert cache.root() not in (cache.lasting_root(), *cache.lasting_root().parents)


@pytest.mark.matrix
@pytest.mark.device(TF_USE_LEGACY_KERAS="1")
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_model_with_its_legacy_adamw_goes_on_training(suffix):
    import numpy as np
    import tensorflow as tf

    from tests.toolbox import all_keras

    if not (tf.__version__[:4] in ("2.13", "2.14") or "tf_keras" in all_keras()):
        pytest.skip("It needs Keras 2.13 or later.")
    if suffix == ".keras" and "tf_keras" not in all_keras():
        pytest.skip("Keras 2.13 and 2.14 cannot read the weights of any .keras file from 2.15.")
    model = tf.keras.models.load_model(str(STORED / f"legacy_adamw{suffix}"))
    assert isinstance(model.optimizer, tfmetal_compat.LegacyAdamW)
    assert model.optimizer.get_config()["weight_decay"] == 0.125
    model.train_on_batch(np.ones((2, 2)), np.ones(2))
    assert suffix == ".keras" or int(model.optimizer.iterations) == 3  # Keras saves no more there.


def test_every_function_takes_its_arguments_in_their_order():
    for name, before in INTERFACE["parameters"].items():
        now = inspect.signature(operator.attrgetter(name)(tfmetal_compat)).parameters
        assert list(now)[: len(before)] == before, name


@pytest.mark.no_tensorflow
def test_every_flag_fix_and_fault_is_still_there():
    for command, flags in INTERFACE["flags"].items():
        parser = argparse.ArgumentParser()
        module = importlib.import_module(f"tfmetal_compat.cli.{command.replace('-', '_')}")
        module.add_arguments(parser)
        assert [flag for flag in flags if flag not in parser.format_help()] == []
    assert set(INTERFACE["fixes"]) <= {fix.name for fix in FIXES}
    assert set(INTERFACE["faults"]) <= set(simulator.FAULTS)
    assert set(INTERFACE["status"]) <= set(tfmetal_compat.status())
