"""The checks that start no process."""

import random

import pytest

from tests.doctor import folders
from tests.doctor.folders import add, add_plugin, add_tensorflow, installs, judge, problems
from tfmetal_compat.doctor import examine
from tfmetal_compat.doctor.subject import Machine
from tfmetal_compat.install import links

pytestmark = [pytest.mark.matrix, pytest.mark.no_tensorflow]
REQUIRES = ("numpy <2.2.0,>=1.26.0", "keras >=3.5.0", "ml-dtypes <1,>=0.5.1")


@pytest.fixture
def site(tmp_path):
    """A healthy environment."""
    site = tmp_path / "site-packages"
    add_tensorflow(site, "2.19.1", requires=REQUIRES)
    add_plugin(site, "1.2.0")
    add(site, "numpy", "2.1.3")
    add(site, "keras", "3.9.0")
    return site


@pytest.fixture
def here(monkeypatch, site):
    """Judges a process in that environment, on a Python for which the plugin exists."""
    monkeypatch.setattr("tfmetal_compat.install.sites.Inventory.python", "3.11")
    return lambda *first, **options: folders.judge_here(monkeypatch, *first, site, **options)


def test_a_healthy_environment_has_no_problem(site, here):
    assert problems(judge(site)) == problems(here()) == {}


def test_every_broken_pair_is_mended_by_its_remedy_and_keeps_tensorflow_if_it_can(tmp_path):
    for number, pair in enumerate(p for p in links.pairs() if p.pythons):
        site, cp = tmp_path / str(number), f"cp{pair.pythons[0].replace('.', '')}"
        options = {"tag": f"{cp}-{cp}-macosx_12_0_arm64"}
        add_tensorflow(site, pair.tensorflow, pair.distribution, **options)
        add_plugin(site, pair.plugin, **options)
        verdict = judge(site)["plugin-version"]
        assert verdict.status == ("error" if pair.error else "ok")
        if pair.error:
            tensorflow, plugin = (each.split("==")[1] for each in installs(verdict.remedy))
            mended = links.find(plugin, tensorflow)
            assert mended.error is None and pair.pythons[0] in mended.pythons
            can_stay = links.series_of(pair.tensorflow) < (2, 20)
            assert tensorflow == (pair.tensorflow if can_stay else "2.19.1")


@pytest.mark.parametrize(
    ("tensorflow", "plugin"),
    [("2.99.0", "1.2.0"), ("2.19.1", "1.3.0"), ("2.9.0", "0.5.0"), ("2.19.0.dev1", "1.2.0")],
)
def test_a_pair_outside_the_table_is_a_warning(tmp_path, tensorflow, plugin):
    add_tensorflow(tmp_path, tensorflow)
    add_plugin(tmp_path, plugin)
    verdict = judge(tmp_path)["plugin-version"]
    assert verdict.status == "warning" and "unknown" in verdict.message


def test_the_patch_releases_of_a_series_never_disagree():
    """It is why an unlisted patch release may go by its series."""
    verdicts = {(p.plugin, links.series_of(p.tensorflow), p.error) for p in links.pairs()}
    assert len(verdicts) == len({verdict[:2] for verdict in verdicts})
    assert links.find("1.1.0", "2.18.7").error and not links.find("1.1.0", "2.12.1").error


def test_a_downgrade_takes_along_the_packages_that_pin_tensorflow(tmp_path):
    add_tensorflow(tmp_path, "2.21.0")
    add_plugin(tmp_path, "1.2.0")
    add(tmp_path, "tf_keras", "2.21.0")
    assert "tf-keras~=2.19.0" in installs(judge(tmp_path)["plugin-version"].remedy)


def test_without_the_plugin_the_remedy_adds_one_that_fits(tmp_path):
    add_tensorflow(tmp_path, "2.11.0", "tensorflow-macos", tag="cp39-cp39-macosx_12_0_arm64")
    verdict = judge(tmp_path)["plugin-version"]
    assert verdict.status == "warning"
    assert installs(verdict.remedy) == ["tensorflow-macos==2.11.0", "tensorflow-metal==0.7.1"]


@pytest.mark.parametrize(
    ("tag", "cause"),
    [
        ("cp313-cp313-macosx_12_0_arm64", "3.13 has no wheel"),
        ("cp311-cp311-macosx_10_15_x86_64", "Rosetta"),
        ("cp311-cp311-manylinux2014_x86_64", "a Mac cannot load"),
    ],
)
def test_the_wrong_python_is_told_from_the_wheels(tmp_path, tag, cause):
    add_tensorflow(tmp_path, "2.20.0", tag=tag)
    verdict = judge(tmp_path)["python"]
    assert verdict.status == "error" and cause in verdict.message
    assert "3.12" in verdict.remedy


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (Machine("14.5", "x86_64", "Apple M2"), {"python": "error"}),
        (Machine("13.1", "x86_64", "VirtualApple @ 2.50GHz"), {"python": "error"}),
        (Machine("14.5", "x86_64", "Intel(R) Core(TM) i9"), {"chip": "warning"}),
        (Machine("12.0.1", "arm64", "Apple M1"), {"macos": "error"}),
        (Machine("10.16", "arm64", "Apple M1"), {"macos": "warning"}),
        (Machine("26.1", "arm64", "Apple M5"), {}),
    ],
)
def test_the_machine(here, machine, expected):
    assert problems(here(machine=machine)) == expected


def test_two_real_tensorflows_are_an_error_and_the_one_on_disk_is_judged(tmp_path):
    add_tensorflow(tmp_path, "2.18.1")
    add_tensorflow(tmp_path, "2.15.0", "tensorflow-macos")
    add_plugin(tmp_path, "1.1.0")
    checks = judge(tmp_path)
    assert checks["tensorflow"].status == "error"
    assert "uninstall -y tensorflow tensorflow-macos && " in checks["tensorflow"].remedy
    assert checks["plugin-version"].status == "ok"


def test_a_stub_of_the_same_version_is_no_conflict(tmp_path):
    add_tensorflow(tmp_path, "2.15.0", "tensorflow-macos")
    add(tmp_path, "tensorflow", "2.15.0")
    assert judge(tmp_path)["tensorflow"][:2] == ("ok", "tensorflow-macos 2.15.0.")


def test_a_stale_stub_is_only_removed(site):
    add(site, "tensorflow-macos", "2.16.2")
    checks = judge(site)
    assert problems(checks) == {"tensorflow": "warning"}
    assert checks["tensorflow"].remedy == "python -m pip uninstall -y tensorflow-macos"


def test_a_second_copy_in_another_site_folder_is_the_one_to_go(here, tmp_path, monkeypatch):
    user_site = tmp_path / "user" / "site-packages"
    add_plugin(user_site, "1.1.0")
    monkeypatch.setattr("sys.base_prefix", "/elsewhere")
    checks = here(user_site)
    assert problems(checks) == {"plugin-copies": "error", "plugin-place": "warning"}
    library = user_site / folders.DYLIB
    assert checks["plugin-copies"].remedy == f"mv {library} {library}.off"
    library.rename(f"{library}.off")
    assert problems(here(user_site)) == {}


def test_a_plugin_outside_the_virtual_environment_is_a_warning(tmp_path, monkeypatch):
    user, own = tmp_path / "user" / "site-packages", tmp_path / "venv" / "site-packages"
    add_plugin(user, "1.2.0")
    add_tensorflow(own, "2.19.1")
    monkeypatch.setattr("sys.base_prefix", str(tmp_path))
    place = folders.judge_here(monkeypatch, user, own)["plugin-place"]
    assert place.status == "warning" and str(user) in place.message


def test_the_community_plugin_over_apples_is_told_by_its_file(site):
    add_plugin(site, "0.3.0", "tensorflow-metal-plugin")
    checks = judge(site)
    assert problems(checks) == {"plugin-copies": "error", "plugin-version": "warning"}
    assert "community" in checks["plugin-version"].message
    assert "uninstall -y tensorflow-metal tensorflow-metal-plugin" in checks["plugin-copies"].remedy


def test_a_mac_loads_no_so_file(site):
    (site / "tensorflow-plugins" / "libmetal_plugin.so").write_bytes(b"for Linux")
    assert problems(judge(site)) == {}


@pytest.mark.parametrize(
    ("name", "version", "check", "status", "wanted"),
    [
        ("numpy", "2.3.0", "numpy", "error", "numpy<2.2.0,>=1.26.0"),
        ("keras", "2.15.0", "keras", "error", "keras>=3.5.0"),
        ("ml_dtypes", "0.2.0", "dependencies", "warning", "ml-dtypes<1,>=0.5.1"),
    ],
)
def test_a_package_that_tensorflow_rejects(tmp_path, name, version, check, status, wanted):
    add_tensorflow(tmp_path, "2.19.1", requires=REQUIRES)
    add(tmp_path, name, version)
    verdict = judge(tmp_path)[check]
    assert (verdict.status, installs(verdict.remedy)) == (status, [wanted])


def test_numpy_2_is_rejected_by_a_tensorflow_that_predates_it(tmp_path):
    add_tensorflow(tmp_path, "2.14.0", "tensorflow-macos", requires=["numpy (>=1.23.5)"])
    add(tmp_path, "numpy", "2.0.2")
    assert installs(judge(tmp_path)["numpy"].remedy) == ["numpy<2,>=1.23.5"]


def test_numpy_2_6_is_rejected_by_a_tensorflow_that_declares_no_limit(tmp_path):
    add_tensorflow(tmp_path, "2.22.1", "tensorflow", requires=["numpy>=1.26.0"])
    add(tmp_path, "numpy", "2.6.0")
    assert installs(judge(tmp_path)["numpy"].remedy) == ["numpy<2.6,>=1.26.0"]


def test_markers_are_read_as_on_the_mac_and_for_its_python(tmp_path):
    requires = [
        'numpy <2.0.0,>=1.23.5 ; python_version <= "3.11" and platform_system == "Darwin"',
        'numpy <2.0.0,>=1.26.0 ; python_version >= "3.12" and platform_system == "Darwin"',
    ]
    add_tensorflow(tmp_path, "2.17.1", requires=requires, tag="cp312-cp312-macosx_12_0_arm64")
    add(tmp_path, "numpy", "1.25.0", tag="py3-none-any")
    assert judge(tmp_path)["numpy"].status == "error"


@pytest.mark.parametrize(
    ("variable", "value", "check", "status", "remedy"),
    [
        ("TF_USE_LEGACY_KERAS", "1", "legacy-keras", "error", "'tf-keras~=2.19.0'"),
        ("TF_USE_LEGACY_KERAS", "TRUE", "legacy-keras", "warning", "export TF_USE_LEGACY_KERAS=1"),
        ("TF_USE_LEGACY_KERAS", "0", "legacy-keras", "ok", ""),
        ("TF_XLA_FLAGS", "--tf_xla_auto_jit=2", "xla-flags", "warning", "unset TF_XLA_FLAGS"),
        ("TF_XLA_FLAGS", "--a --tf_xla_auto_jit=1", "xla-flags", "warning", "TF_XLA_FLAGS=--a"),
        ("TF_XLA_FLAGS", "--tf_xla_auto_jit=-1", "xla-flags", "ok", ""),
        ("XLA_FLAGS", "--xla_gpu_cuda_data_dir=/x", "xla-flags", "warning", "unset XLA_FLAGS"),
        ("CUDA_VISIBLE_DEVICES", "-1", "cuda-visible-devices", "warning", "_DEVICES"),
        ("CUDA_VISIBLE_DEVICES", "", "cuda-visible-devices", "warning", "_DEVICES"),
        ("CUDA_VISIBLE_DEVICES", "0", "cuda-visible-devices", "ok", ""),
        ("TF_METAL_DEVICE_PLACEMENT", "1", "unused-variables", "warning", "_PLACEMENT"),
        ("TFMETAL_COMPAT_SKPI", "xla", "unused-variables", "warning", "_SKPI"),
        ("TFMETAL_COMPAT_SKIP", "xla", "unused-variables", "ok", ""),
    ],
)
def test_a_variable(here, variable, value, check, status, remedy):
    verdict = here(**{variable: value})[check]
    assert verdict.status == status
    assert verdict.remedy.endswith(remedy) and bool(verdict.remedy) == bool(remedy)


@pytest.mark.parametrize(("tag", "status"), [("cp311", "ok"), ("cp312", "error")])
def test_tensorflow_2_18_needs_setuptools_from_python_3_12(tmp_path, tag, status):
    add_tensorflow(tmp_path, "2.18.0", tag=f"{tag}-{tag}-macosx_12_0_arm64")
    assert judge(tmp_path)["setuptools"].status == status
    add(tmp_path, "setuptools", "75.0.0", tag="py3-none-any")
    assert judge(tmp_path)["setuptools"].status == "ok"


@pytest.mark.parametrize(
    ("tensorflow", "pyarrow", "status"),
    [("2.20.0", "21.0.0", "error"), ("2.20.0", "20.0.0", "ok"), ("2.19.1", "21.0.0", "ok")],
)
def test_the_clash_with_pyarrow(tmp_path, tensorflow, pyarrow, status):
    add_tensorflow(tmp_path, tensorflow)
    add(tmp_path, "pyarrow", pyarrow)
    assert judge(tmp_path)["pyarrow"].status == status


def test_a_check_that_crashes_is_a_result_and_the_rest_still_run(site, monkeypatch):
    broken = examine.Check("broken", lambda subject: 1 / 0)
    monkeypatch.setattr(examine, "CHECKS", (broken, *examine.CHECKS))
    checks = judge(site)
    assert problems(checks) == {"broken": "error"}
    assert "ZeroDivisionError" in checks["broken"].message
    assert checks["plugin-version"].status == "ok"


def test_damaged_metadata_crashes_no_check(site):
    generator = random.Random(0)
    files = {path: path.read_bytes() for path in sorted(site.glob("*.dist-info/*"))}
    for _ in range(60):
        for path, data in files.items():
            cut = generator.randrange(len(data))
            path.write_bytes(
                generator.choice([data, data[:cut], data[:cut] + generator.randbytes(9)])
            )
        assert not [v.message for v in judge(site).values() if "crashed" in v.message]
