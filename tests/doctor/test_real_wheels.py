"""The doctor and its table against the published macOS wheels."""

import csv
import json
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from scripts import macos_wheels
from tests import support
from tests.doctor import folders
from tfmetal_compat.install import binaries, links, remedies

MATRIX = list(csv.DictReader((Path(__file__).parent / "link-matrix.csv").read_text().splitlines()))


def doctor(site):
    result = support.cli("doctor", "--site-packages", site, "--json", "-")
    return result.returncode, {c["name"]: c for c in json.loads(result.stdout)["checks"]}


def filled(site, tensorflow, plugin):
    folders.add_real(site, "tensorflow", tensorflow)
    folders.add_real(site, "tensorflow-metal", plugin)
    return site


@pytest.mark.parametrize(("tensorflow", "plugin"), [("2.17.1", "1.1.0"), ("2.19.1", "1.2.0")])
def test_a_pair_that_links_is_fine(tmp_path, tensorflow, plugin):
    code, checks = doctor(filled(tmp_path, tensorflow, plugin))
    assert code == 0
    for name in ("python", "tensorflow", "plugin-version", "plugin-copies", "plugin-file"):
        assert checks[name]["status"] == "ok", checks[name]


@pytest.mark.parametrize(
    ("tensorflow", "plugin", "mended"),
    [("2.18.1", "1.1.0", "2.18.1"), ("2.21.0", "1.2.0", "2.19.1")],
)
def test_the_remedy_for_a_pair_that_does_not_link_resolves_and_passes(
    tmp_path, tensorflow, plugin, mended
):
    code, checks = doctor(filled(tmp_path, tensorflow, plugin))
    assert (code, checks["plugin-version"]["status"]) == (1, "error")
    wanted = folders.installs(checks["plugin-version"]["remedy"])
    resolved = folders.online(macos_wheels.resolve, wanted)
    assert (resolved["tensorflow"], resolved["tensorflow-metal"]) == (mended, "1.2.0")

    # As `pip install --target --upgrade` does, this leaves the old metadata in place.
    filled(tmp_path, resolved["tensorflow"], resolved["tensorflow-metal"])
    for name in ("numpy", "keras"):
        folders.add(tmp_path, name, resolved[name])
    code, checks = doctor(tmp_path)
    assert code == 0
    assert {check["status"] for check in checks.values()} == {"ok", "skipped"}, checks
    assert checks["plugin-version"]["status"] == "ok"


def test_a_real_plugin_that_was_cut_short_is_an_error(tmp_path):
    library = filled(tmp_path, "2.19.1", "1.2.0") / folders.DYLIB
    assert not binaries.is_truncated(library)
    library.write_bytes(library.read_bytes()[:-1000])
    verdict = folders.judge(tmp_path)["plugin-file"]
    assert verdict.status == "error"
    assert "--force-reinstall --no-deps tensorflow-metal==1.2.0" in verdict.remedy


@pytest.mark.parametrize(
    ("extra", "python", "name"),
    [
        ("metal", "3.9", "tensorflow"),
        ("metal", "3.12", "tensorflow"),
        ("metal-keras2", "3.9", "tensorflow-macos"),
        ("metal-keras2", "3.11", "tensorflow-macos"),
    ],
)
def test_each_extra_resolves_to_a_pair_that_links(extra, python, name):
    tomllib = pytest.importorskip("tomllib", reason="reading pyproject.toml needs Python 3.11")
    project = tomllib.loads((support.ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"][extra]
    resolved = folders.online(macos_wheels.resolve, wanted, python)
    assert links.find(resolved["tensorflow-metal"], resolved[name]).error is None
    assert resolved["keras"].startswith("2." if extra == "metal-keras2" else "3.")


@pytest.mark.no_tensorflow
def test_the_table_agrees_with_an_independent_reading_of_the_wheels():
    assert len(MATRIX) == 91
    for row in MATRIX:
        assert (links.find(row["plugin"], row["tensorflow"]).error or "") == row["predicted_error"]


def test_the_docs_show_the_table_that_is_shipped():
    pytest.importorskip("macholib")
    from scripts import link_table

    table = json.loads(links.TABLE.read_text())
    assert link_table.as_markdown(table) in link_table.DOCS.read_text()


def test_the_script_reads_the_table_out_of_the_wheels():
    pytest.importorskip("macholib")
    from scripts import link_model

    def wheel(name, version):
        return folders.online(macos_wheels.download, name, version)

    libraries = link_model.read_tensorflow(wheel("tensorflow", "2.18.1"))
    errors = [
        link_model.load_error(link_model.read_plugin(wheel("tensorflow-metal", plugin)), libraries)
        for plugin in ("1.1.0", "1.2.0")
    ]
    assert errors == ["Symbol not found: __ZN3tsl8internal10LogMessageC1EPKcii", None]


@pytest.mark.slow
def test_every_remedy_for_a_broken_pair_resolves(tmp_path):
    commands = {("3.11", " ".join(remedies.JAX_WITH_METAL))}
    for number, pair in enumerate(pair for pair in links.pairs() if pair.error):
        for python in pair.pythons[-1:]:
            site, cp = tmp_path / str(number), f"cp{python.replace('.', '')}"
            tag = f"{cp}-{cp}-macosx_12_0_arm64"
            folders.add_tensorflow(site, pair.tensorflow, pair.distribution, tag=tag)
            folders.add_plugin(site, pair.plugin, tag=tag)
            if links.series_of(pair.tensorflow) >= (2, 20):
                folders.add(site, "tf-keras", pair.tensorflow)
                folders.add(site, "tensorflow-text", pair.tensorflow)
            remedy = folders.judge(site)["plugin-version"].remedy
            commands.add((python, " ".join(folders.installs(remedy))))
    assert len(commands) > 15
    for python, command in sorted(commands):
        resolved = folders.online(macos_wheels.resolve, command.split(), python)
        for requirement in map(Requirement, command.split()):
            assert resolved[requirement.name] in requirement.specifier
