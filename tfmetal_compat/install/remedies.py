"""The shell commands that fix an environment, with the least change to it."""

from __future__ import annotations

import os
import shlex
import shutil
import sys

from packaging.version import Version

from tfmetal_compat.install import environment, links
from tfmetal_compat.install.distributions import Distribution
from tfmetal_compat.install.sites import METAL_DISTRIBUTIONS, Inventory, Plugin, is_stub

# Each release of these requires the TensorFlow of the same series. With it, the first series that
# has a wheel for Apple silicon.
_IN_STEP = {"tf-keras": (2, 15), "tensorflow-text": (2, 18)}
# Users report that jax-metal 0.1.1, its last release, fails from JAX 0.5.1 on.
JAX_WITH_METAL = ("jax==0.5.0", "jaxlib==0.5.0", "jax-metal==0.1.1")
SAFE_PYARROW = "pyarrow<21"
OTHER_BACKENDS = (
    "A script that uses only Keras 3 can also reach the GPU through its MLX or PyTorch backend."
)
ANOTHER_MACHINE = "# No command fixes this: it takes a Mac with Apple silicon."
NEWER_MACOS = "softwareupdate --fetch-full-installer"


def install(inventory: Inventory, *arguments: str) -> str:
    return _pip(inventory, "install", *arguments)


def uninstall(inventory: Inventory, *names: str) -> str:
    return _pip(inventory, "uninstall", *names)


def reinstall(inventory: Inventory, distribution: Distribution) -> str:
    return install(inventory, "--force-reinstall", "--no-deps", pinned(distribution))


def pinned(distribution: Distribution) -> str:
    return f"{distribution.name}=={distribution.version}"


def best_pair(inventory: Inventory) -> links.Pair | None:
    """The working pair whose TensorFlow is nearest to the installed one; None on this Python."""
    candidates = [
        pair
        for pair in links.pairs()
        if pair.error is None and inventory.python in (None, *pair.pythons)
    ]
    tensorflow = inventory.tensorflow
    have = tensorflow.release if tensorflow else ()

    def merit(pair: links.Pair) -> tuple[object, ...]:
        release = Version(pair.tensorflow).release
        distance = abs(_ordinal(release) - _ordinal(have)) if have else 0
        return (-distance, release == have, release, Version(pair.plugin))

    return max(candidates, key=merit, default=None)


def working_pair(inventory: Inventory, afresh: bool = False) -> str:
    """Installs `best_pair`. With `afresh`, every TensorFlow is removed first."""
    pair = best_pair(inventory)
    if pair is None:
        return new_environment()
    series = links.series_of(pair.tensorflow)
    tensorflow = inventory.tensorflow
    requirements, in_the_way = pair.requirements, []
    if afresh or tensorflow is None or tensorflow.release[:2] != series:
        requirements += [
            in_step(name, series)
            for name, first in _IN_STEP.items()
            if inventory.find(name) and series >= first
        ]
        # Distributions of other names share files with the new one, or pin the old one.
        if afresh or any(each.name != pair.distribution for each in inventory.tensorflows):
            in_the_way = [each.name for each in inventory.tensorflows]
    elif (tensorflow.name, tensorflow.version) != (pair.distribution, pair.tensorflow):
        requirements = requirements[1:]  # Another build of the right series stays as it is.
    if inventory.find(*environment.COMMUNITY_PLUGINS):
        in_the_way += metal_distributions(inventory)
    steps = [uninstall(inventory, *in_the_way)] if in_the_way else []
    return " && ".join([*steps, install(inventory, *requirements)])


def loadable_plugin(inventory: Inventory, plugin: Plugin) -> str:
    """The command for a copy of the plugin that does not load."""
    pair = inventory.pair(plugin)
    if plugin.owner and pair and pair.error is None:
        return reinstall(inventory, plugin.owner)  # The versions fit, so the file is at fault.
    return working_pair(inventory)


def remove_copies(inventory: Inventory, plugins: list[Plugin]) -> str:
    """Takes these copies of the plugin out of TensorFlow's sight."""
    steps = []
    for path, owner in plugins:
        if owner and owner is inventory.find(owner.name) and _pip_may_remove(owner):
            steps.append(uninstall(inventory, owner.name))
        else:
            steps.append(shlex.join(["mv", str(path), f"{path}.off"]))
    return " && ".join(steps)


def one_tensorflow(inventory: Inventory) -> str:
    """Leaves one TensorFlow of several."""
    stubs = [each.name for each in inventory.tensorflows if is_stub(each)]
    if len(stubs) == len(inventory.tensorflows) - 1:
        return uninstall(inventory, *stubs)
    return working_pair(inventory, afresh=True)


def new_environment() -> str:
    """Makes an arm64 environment with a Python for which the plugin exists."""
    pair = links.newest_working()
    python, packages = pair.pythons[-1], shlex.join(pair.requirements)
    if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
        create = f"CONDA_SUBDIR=osx-arm64 conda create -y -n metal python={python} pip"
        return f"{create} && conda run -n metal python -m pip install {packages}"
    uv = "uv" if shutil.which("uv") else f"{_python()} -m pip install uv && {_python()} -m uv"
    create = f"{uv} venv --seed --python cpython-{python}-macos-aarch64-none .venv-metal"
    return f"{create} && .venv-metal/bin/python -m pip install {packages}"


def in_step(name: str, release: tuple[int, ...]) -> str:
    """The requirement for the releases of `name` that go with this TensorFlow."""
    return f"{name}~={release[0]}.{release[1]}.0"


def metal_distributions(inventory: Inventory) -> list[str]:

    return [name for name in METAL_DISTRIBUTIONS if inventory.find(name)]


def _pip(inventory: Inventory, verb: str, *arguments: str) -> str:
    python = "python" if inventory.folder else _python()
    from_uv = any(each.installer == "uv" for each in inventory.distributions[:5])
    if inventory.folder is None and from_uv and not inventory.find("pip"):
        return f"uv pip {verb} --python {python} {shlex.join(arguments)}"
    return f"{python} -m pip {verb} {'-y ' * (verb == 'uninstall')}{shlex.join(arguments)}"


def _python() -> str:
    """This interpreter, by its short name if the shell finds that in the same environment."""
    folder = os.path.dirname(sys.executable)
    for name in ("python", "python3"):
        found = shutil.which(name)
        if found and os.path.dirname(found) == folder and os.path.samefile(found, sys.executable):
            return name
    return shlex.quote(sys.executable)


def _pip_may_remove(distribution: Distribution) -> bool:
    """In a virtual environment, pip leaves alone whatever lies outside it."""
    return sys.prefix == sys.base_prefix or distribution.site.is_relative_to(sys.prefix)


def _ordinal(release: tuple[int, ...]) -> int:
    return sum(number * weight for number, weight in zip(release, (1000, 1)))
