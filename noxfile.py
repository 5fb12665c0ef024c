"""The project's tasks. `scripts/dev TASK` installs nox and uv, and runs one."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))

from scripts.matrix import DEVELOPMENT, MAC_ROWS, ROWS, MacRow, Row  # noqa: E402

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.error_on_missing_interpreters = True

ON_APPLE_SILICON = (sys.platform, platform.machine()) == ("darwin", "arm64")
PYTEST = ("python", "-m", "pytest", "-q", "--must-pass")
PARALLEL = ("--numprocesses", "2", "--dist", "loadfile")
# These use our dependencies most: reports on the terminal, and locks around builds.
MINIMUM_TESTS = (
    "tests/parity/test_reports.py",
    "tests/test_output.py",
    "tests/kernels/test_toolchain.py",
)


def interpreter(version: str) -> str:
    """pyenv's copy if it has one, since its shims hide all but one. Otherwise nox looks."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = sorted(pyenv.glob(f"versions/{version}.*/bin/python"))
    return str(found[-1]) if found else version


# TensorFlow 2.18 runs on Python 3.9 to 3.12, so any of them spares a newcomer a download.
ANY_PYTHON = None if sys.version_info < (3, 13) else interpreter(DEVELOPMENT.python)


def install_tensorflow(session: nox.Session, row: Row) -> None:
    if row.tensorflow is None:
        return
    on_x86_linux = (sys.platform, platform.machine()) == ("linux", "x86_64")
    requirements = ["tensorflow-cpu" if on_x86_linux else "tensorflow"]
    if row.tensorflow:
        requirements[0] += f"=={row.tensorflow}"
    if row.numpy:
        requirements.append(f"numpy{row.numpy}")
    if row.keras:
        requirements.append(f"keras=={row.keras}")
    session.install("--compile-bytecode", *requirements, *([] if row.tensorflow else ["--upgrade"]))
    if row.tf_keras:  # Its metadata would bring a second TensorFlow beside tensorflow-cpu.
        session.install("--compile-bytecode", "--no-deps", f"tf_keras=={row.tf_keras}")
    if row.legacy_keras:
        session.env["TF_USE_LEGACY_KERAS"] = "1"


def install_beside_tensorflow(session: nox.Session, *what: str) -> None:
    """Installs this package, and fails if that changes anything that was there."""

    def installed() -> set[str]:
        lines = str(session.run("uv", "pip", "freeze", "-q", silent=True, external=True, log=False))
        return {line for line in lines.splitlines() if "==" in line and "tfmetal" not in line}

    before = installed()
    session.install(*what)
    if changed := before - installed():
        session.error(f"Installing the package changed {', '.join(sorted(changed))}.")


def install_for_demo(session: nox.Session) -> None:
    if ON_APPLE_SILICON:
        session.install("-e", ".[metal]")
    else:
        install_tensorflow(session, DEVELOPMENT)
        session.install("-e", ".")


@nox.session(python=ANY_PYTHON)
def demo(session: nox.Session) -> None:
    """The reported failures, without and with the import."""
    install_for_demo(session)
    session.run("tfmetal-compat", "demo", *session.posargs)


@nox.session(python=ANY_PYTHON)
def test(session: nox.Session) -> None:
    """All tests but the slow ones, on the TensorFlow that the project is developed on."""
    install_for_demo(session)
    session.install("-e", ".[test,dev]")
    session.run(*PYTEST, *PARALLEL, *session.posargs)


@nox.session(python=ANY_PYTHON)
def slow(session: nox.Session) -> None:
    """The tests that `test` leaves out."""
    install_for_demo(session)
    session.install("-e", ".[test,dev]")
    session.run(*PYTEST, *PARALLEL, "-m", "slow", *session.posargs)


@nox.session(python=ANY_PYTHON)
def apple(session: nox.Session) -> None:
    """The tests on the emulator, which runs Apple's own plugin. Needs micromamba."""
    install_tensorflow(session, DEVELOPMENT)
    session.install("-e", ".[test,dev]")
    session.run(*PYTEST, *PARALLEL, "--apple", *session.posargs)


@nox.session(python=interpreter("3.9"))
def minimum(session: nox.Session) -> None:
    """The commands, with the oldest allowed release of each dependency."""
    session.install("--resolution", "lowest-direct", "-e", ".[test]")
    session.run(*PYTEST, *PARALLEL, "-m", "no_tensorflow")
    install_tensorflow(session, DEVELOPMENT._replace(keras="3.5.0", tf_keras=""))
    session.run(*PYTEST, *PARALLEL, *MINIMUM_TESTS, *session.posargs)


@nox.session(python=ANY_PYTHON)
def lint(session: nox.Session) -> None:
    """ruff on all code, mypy on the source, actionlint on the workflows."""
    session.install("-e", ".", "ruff", "mypy", "numpy<2.1")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    if shutil.which("actionlint"):
        session.run("actionlint", external=True)
    else:
        session.warn("actionlint is not installed, so the workflows were not checked.")


def each(rows: tuple[Row, ...] | tuple[MacRow, ...]) -> list[object]:
    return [nox.param(interpreter(row.python), row, id=row.name) for row in rows]


@nox.session
@nox.parametrize("python,row", each(ROWS))
def matrix(session: nox.Session, row: Row) -> None:
    """Every fix and a quick parity check, on one supported install."""
    install_tensorflow(session, row)
    install_beside_tensorflow(session, "-e", ".")
    session.install("-e", ".[test]")
    marker = "no_tensorflow" if row.tensorflow is None else "matrix"
    session.run(*PYTEST, *PARALLEL, "-m", marker, *session.posargs)


@nox.session(python=ANY_PYTHON, reuse_venv=False)
def package(session: nox.Session) -> None:
    """Builds the sdist and the wheel, and runs the demo from the wheel and from a git URL."""
    install_tensorflow(session, DEVELOPMENT)
    with tempfile.TemporaryDirectory() as folder:
        # uv builds the wheel from the sdist, so both must hold the native sources.
        session.run("uv", "build", "--quiet", "--out-dir", folder, external=True)
        (wheel,) = Path(folder).glob("*.whl")
        sources = [str(wheel)]
        if subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True).returncode == 0:
            sources.append(f"git+{ROOT.as_uri()}")
        with session.chdir(folder):
            for index, source in enumerate(sources):
                install_beside_tensorflow(session, "--reinstall-package", "tfmetal-compat", source)
                session.env["TFMETAL_COMPAT_CACHE"] = f"{folder}/cache-{index}"
                session.run("tfmetal-compat", "demo")
                session.run("python", str(ROOT / "scripts" / "check_install.py"))


@nox.session(python=ANY_PYTHON, name="macos-build")
def macos_build(session: nox.Session) -> None:
    """Cross-compiles the host library for arm64 macOS, and checks it against the real wheels."""
    install_tensorflow(session, DEVELOPMENT)
    session.install("-e", ".[dev]", "ziglang")
    session.env.setdefault("TFMETAL_COMPAT_CACHE", str(ROOT / ".pytest_cache" / "tfmetal-compat"))
    session.run("python", "scripts/check_macos_build.py")


@nox.session(python=ANY_PYTHON, name="mac-shaders")
def mac_shaders(session: nox.Session) -> None:
    """On any Mac, a virtual one too: compiles and runs our shaders, without the plugin."""
    if not ON_APPLE_SILICON:
        session.error("This needs a Mac with Apple silicon, and an arm64 Python.")
    install_tensorflow(session, DEVELOPMENT)
    session.install("-e", ".[test]", "pyobjc-framework-Metal")
    session.run("python", "scripts/check_shaders_on_mac.py")


@nox.session
@nox.parametrize("python,row", each(MAC_ROWS))
def mac(session: nox.Session, row: MacRow) -> None:
    """On Apple silicon: everything that needs real Metal, ending with a report to attach."""
    if not ON_APPLE_SILICON:
        session.error("This needs a Mac with Apple silicon, and an arm64 Python.")
    session.install(*row.requirements, "-e", ".[test]")
    session.run("python", "scripts/check_on_mac.py", f"mac-report-{row.name}.md")
