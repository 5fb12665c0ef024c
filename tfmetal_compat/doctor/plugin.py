"""Checks of the Metal plugin's version and files."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from tfmetal_compat.doctor.results import Diagnosis
from tfmetal_compat.doctor.subject import Subject
from tfmetal_compat.install import binaries, links, remedies
from tfmetal_compat.install.distributions import Distribution
from tfmetal_compat.install.sites import Inventory

_NO_PLUGIN = Diagnosis("skipped", "The Metal plugin is not installed.")


def version(subject: Subject) -> Diagnosis:
    inventory = subject.inventory
    plugin, tensorflow = inventory.plugin, inventory.tensorflow
    if tensorflow is None:
        return Diagnosis("skipped", "It needs TensorFlow's metadata.")
    if subject.simulated_faults is not None and not (plugin and plugin.owner):
        return Diagnosis("skipped", "The simulator stands in for the plugin.")
    if plugin is None:
        if not subject.is_for_mac:
            return _NO_PLUGIN
        message = "tensorflow-metal is not installed, so TensorFlow runs on the CPU."
        return Diagnosis("warning", message, remedies.working_pair(inventory))
    if plugin.owner is None:
        message = f"No installed package owns {plugin.path}, so its version is unknown."
        return Diagnosis("warning", message, remedies.working_pair(inventory))
    if not plugin.is_apples:
        message = (
            f"{plugin.owner} is the community's plugin, and the table covers only Apple's. If it "
            "does not work, the command replaces it."
        )
        return Diagnosis("warning", message, remedies.working_pair(inventory))
    pair = inventory.pair(plugin)
    if pair is None:
        return _outside_the_table(inventory, plugin.owner, tensorflow)
    if pair.error is None:
        return Diagnosis("ok", f"{plugin.owner} loads with TensorFlow {tensorflow.version}.")
    return Diagnosis(
        "error",
        f"{plugin.owner} loads with TensorFlow {links.tensorflow_range(pair.plugin)}, not "
        f'{tensorflow.version}: `import tensorflow` fails with "{pair.error}". '
        f"{remedies.OTHER_BACKENDS}",
        remedies.working_pair(inventory),
    )


def copies(subject: Subject) -> Diagnosis:
    inventory = subject.inventory
    plugins = inventory.plugins
    if len(plugins) > 1:
        return Diagnosis(
            "error",
            f"TensorFlow finds {len(plugins)} copies of the Metal plugin, and loading the second "
            f"aborts it: {'; '.join(map(str, plugins))}.",
            remedies.remove_copies(inventory, plugins[1:]),
        )
    names = remedies.metal_distributions(inventory)
    if len({each.site for each in map(inventory.find, names) if each}) < len(names):
        return Diagnosis(
            "error",
            f"{' and '.join(names)} are both installed, and each overwrites the other's library.",
            remedies.working_pair(inventory),
        )
    return (
        Diagnosis("ok", "The Metal plugin is installed once.") if inventory.plugin else _NO_PLUGIN
    )


def file(subject: Subject) -> Diagnosis:
    inventory = subject.inventory
    plugin = inventory.plugin
    if plugin is None:
        return _NO_PLUGIN
    remedy = (
        remedies.reinstall(inventory, plugin.owner)
        if plugin.owner
        else remedies.working_pair(inventory)
    )
    if not os.path.isfile(plugin.path):
        message = f"{plugin.path} is missing, so TensorFlow runs on the CPU."
        return Diagnosis("warning", message, remedy)
    if binaries.is_truncated(plugin.path):
        return Diagnosis("error", f"{plugin.path} is truncated.", remedy)
    if plugin.is_altered:
        return Diagnosis("warning", f"{plugin.path} has changed since it was installed.", remedy)
    return Diagnosis("ok", f"{plugin.path}")


def place(subject: Subject) -> Diagnosis:
    plugins = subject.inventory.plugins
    if not plugins or subject.simulated_faults is not None:
        return _NO_PLUGIN
    home = Path(sys.prefix).resolve()
    outside = [each for each in plugins if not each.path.resolve().is_relative_to(home)]
    if sys.prefix == sys.base_prefix or not outside:
        return Diagnosis("ok", "The plugin belongs to this environment.")
    return Diagnosis(
        "warning",
        f"TensorFlow loads {outside[0].path}, from outside this virtual environment, where pip "
        "neither sees nor updates it.",
        remedies.remove_copies(subject.inventory, outside),
    )


def _outside_the_table(
    inventory: Inventory, plugin: Distribution, tensorflow: Distribution
) -> Diagnosis:
    first, last = links.pairs()[0], links.pairs()[-1]
    covered = links.series_range([pair.tensorflow for pair in links.pairs()])
    return Diagnosis(
        "warning",
        f"Whether {plugin} loads with TensorFlow {tensorflow.version} is unknown: the table covers "
        f"plugin {first.plugin} to {last.plugin} and the releases of TensorFlow "
        f"{covered}. If it does not, the command installs the nearest pair that does.",
        remedies.working_pair(inventory),
    )
