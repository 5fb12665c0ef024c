import json

import pytest

from tfmetal_compat._core import settings
from tfmetal_compat.errors import InputError
from tfmetal_compat.fixes import culprit_record
from tfmetal_compat.install import environment
from tfmetal_compat.parity.results import Culprit, Report

pytestmark = pytest.mark.no_tensorflow


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    monkeypatch.setenv(settings.CACHE, str(tmp_path / "cache"))
    library = tmp_path / "libmetal_plugin.dylib"
    library.write_text("1.1.0")
    monkeypatch.setenv("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", str(library))
    return library


def add(*ops, cured=False, with_fixes=False):
    report = Report(culprits=[Culprit(ops, "mismatch", cured=cured)], with_fixes=with_fixes)
    return {entry.ops: entry.route for entry in culprit_record.add(report)}


def test_culprits_accumulate_and_move_to_plainer_routes():
    chain = ("MatMul", "BiasAdd")
    assert add("Exp") == {("Exp",): "reroute"}
    assert add(*chain, cured=True) == {("Exp",): "reroute", chain: "import"}
    assert add("Exp", cured=True)["Exp",] == "reroute"  # That route is what cures it.
    assert add(*chain, with_fixes=True)[chain] == "unfuse"
    assert add(*chain, with_fixes=True)[chain] == "cpu"


def test_it_lapses_when_the_plugin_changes(plugin):
    add("Exp")
    assert [entry.ops for entry in culprit_record.load()] == [("Exp",)]
    plugin.write_text("1.2.0")
    assert [each.applies for each in culprit_record.in_environment(None, "records")] == [False]
    assert len(culprit_record.in_environment(None, "clear")) == 1
    assert culprit_record.records() == []


def test_it_lapses_when_tensorflow_changes(monkeypatch):
    add("Exp")
    monkeypatch.setattr(environment, "installed_version", lambda *names: "99.0")
    assert culprit_record.load() == []


def test_a_simulated_record_never_reaches_a_real_device(monkeypatch):
    monkeypatch.setenv(settings.SIMULATED_FAULTS, "scale:Exp")
    add("Exp")
    monkeypatch.delenv(settings.SIMULATED_FAULTS)
    assert culprit_record.records() == culprit_record.clear() == []
    monkeypatch.setenv(settings.SIMULATED_FAULTS, "scale:Exp")
    assert culprit_record.load()


@pytest.mark.parametrize(
    "damage",
    [{"format": 2}, {"identity": 3}, {"culprits": 7}, {"culprits": [4, {"ops": "Exp"}]}, None],
)
def test_a_damaged_or_newer_record_is_ignored(tmp_path, damage):
    add("Exp")
    (path,) = (tmp_path / "cache/culprits").iterdir()
    path.write_text(json.dumps({**json.loads(path.read_text()), **damage}) if damage else "{")
    assert culprit_record.load() == []


def test_an_unwritable_cache_is_an_error(tmp_path, monkeypatch, plugin):
    monkeypatch.setenv(settings.CACHE, str(plugin / "cache"))
    with pytest.raises(InputError, match=settings.CACHE):
        add("Exp")
