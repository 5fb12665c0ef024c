"""Folders of packages for the doctor to judge."""

import shlex
import sysconfig

import pytest

from scripts import macos_wheels
from tfmetal_compat.doctor.examine import examine
from tfmetal_compat.doctor.subject import Machine, Subject
from tfmetal_compat.install.sites import Inventory

DYLIB = "tensorflow-plugins/libmetal_plugin.dylib"
M2 = Machine("14.5", "arm64", "Apple M2")


def add(site, name, version, files=None, requires=(), tag="cp311-cp311-macosx_12_0_arm64"):
    """Installs a made-up distribution."""
    files = files or {}
    info = site / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir(parents=True)
    header = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    (info / "METADATA").write_text("\n".join(header) + "\n\nVersion: 0 is only prose\n")
    (info / "WHEEL").write_text(f"Tag: {tag}\n")
    rows = [f"{path},,{len(data)}" for path, data in files.items()] + [f"{info.name}/RECORD,,"]
    (info / "RECORD").write_text("\n".join(rows))
    for path, data in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(data)
    return info


def add_tensorflow(site, version, name="tensorflow", **options):
    code = f"# {name}".ljust(int(version.split(".")[1]) + 20).encode()
    return add(site, name, version, {"tensorflow/__init__.py": code}, **options)


def add_plugin(site, version, name="tensorflow-metal", **options):
    return add(site, name, version, {DYLIB: f"{name} {version}".encode()}, **options)


def add_real(site, name, version, python="3.11"):
    """Installs a published macOS wheel, less the gigabyte that the doctor never opens."""
    wanted = ["*.dist-info/*", "tensorflow/__init__.py", DYLIB]
    macos_wheels.unpack(online(macos_wheels.download, name, version, python), wanted, site)


def online(function, *arguments):
    try:
        return function(*arguments)
    except macos_wheels.Unreachable as error:
        pytest.skip(f"no package index can be reached: {str(error)[-200:]}")


def judge(site):
    return dict(examine(Subject(Inventory(site))))


def judge_here(monkeypatch, *sites, machine=M2, **variables):
    """The quick checks, for a process whose path holds these folders alone."""
    sysconfig.get_paths()  # Its first use imports a module, which needs the real path.
    with monkeypatch.context() as patch:
        patch.setattr("sys.path", [str(site) for site in sites])
        inventory = Inventory()
        assert inventory.plugins is not None  # Read while the path is in place.
    with monkeypatch.context() as patch:
        patch.setattr("sys.prefix", str(sites[-1]))
        return dict(examine(Subject(inventory, variables, machine), quick=True))


def problems(checks):
    found = {name: v.status for name, v in checks.items() if v.status in ("warning", "error")}
    assert set(found) == {name for name, verdict in checks.items() if verdict.remedy}
    return found


def installs(remedy):
    """The requirements that a remedy installs."""
    return shlex.split(remedy.rpartition("pip install ")[2])
