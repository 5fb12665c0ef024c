"""What is installed here, read from files. Nothing in this module loads TensorFlow."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from tfmetal_compat._core import settings
from tfmetal_compat._core.version import __version__
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.install import plugins

PLUGIN_FOLDER = plugins.FOLDER
APPLE_PLUGIN = "tensorflow-metal"
COMMUNITY_PLUGINS = ("tensorflow-metal-plugin", "metal-pluggable-device")
TENSORFLOW_DISTRIBUTIONS = (
    "tensorflow",
    "tensorflow-macos",
    "tensorflow-cpu",
    "tensorflow-cpu-aws",
    "tf-nightly",
    "tf-nightly-cpu",
)
_FIRST_RELEASE = "0.1.0"


def installed_version(*distributions: str) -> str | None:
    """The version of the first of these distributions that is installed."""
    for name in distributions:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def tensorflow_folder() -> Path:
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise UnavailableError(
            f"TensorFlow is not installed for {sys.executable}. "
            "Run `tfmetal-compat doctor` for the command that installs it."
        )
    return Path(spec.origin).parent


def site_folders() -> list[Path]:
    """The folders in which `import tensorflow` looks for plugins."""
    return [Path(folder) for folder in plugins.site_folders()]


def plugin_libraries(sites: Iterable[Path] | None = None) -> list[Path]:
    """Every plugin library in these site folders, or that TensorFlow would load here."""
    found = plugins.libraries(None if sites is None else map(str, sites))
    return list(dict.fromkeys(map(Path, found)))


def is_simulated() -> bool:
    return settings.simulated_faults() is not None


@cache
def chip() -> str:
    """The processor's name, such as "Apple M2"; outside macOS, its architecture."""
    if sys.platform == "darwin":
        try:
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True, timeout=5).strip()
        except (OSError, subprocess.SubprocessError):
            pass
    return platform.machine()


def describe(env: Mapping[str, str] = os.environ) -> dict[str, Any]:
    """The `environment` of every report, for a process with these variables."""
    mac = platform.mac_ver()[0]
    return {
        "os": f"macOS {mac}" if mac else f"{platform.system()} {platform.release()}",
        "chip": chip(),
        "python": platform.python_version(),
        "tensorflow": installed_version(*TENSORFLOW_DISTRIBUTIONS),
        "keras": installed_version("keras"),
        "tf_keras": installed_version("tf_keras", "tf-keras"),
        "tensorflow_metal": installed_version(APPLE_PLUGIN),
        "plugins": [path.name for path in plugin_libraries()],
        "simulated_faults": settings.simulated_faults(env),
        "emulated": env.get(settings.EMULATED),
        "tfmetal_compat": __version__,
    }


def is_a_stand_in(facts: Mapping[str, object]) -> bool:
    """Whether the device that `describe` describes is the simulator or the emulator."""
    return facts["simulated_faults"] is not None or bool(facts["emulated"])


def device_identity() -> dict[str, Any]:
    """What decides the device's arithmetic: the chip, TensorFlow and the plugin's very files."""
    facts = describe()
    identity = {key: facts[key] for key in ("chip", "tensorflow", "tensorflow_metal")}
    identity["simulated"] = is_simulated()
    identity["plugins"] = sorted([path.name, _file_digest(path)] for path in plugin_libraries())
    return identity


def fingerprint() -> str:
    """Names the folder of this device's verdicts, in this and every earlier release."""
    facts = describe()
    keys = ("os", "python", "simulated_faults")
    return digest([device_identity(), [*(facts[key] for key in keys), _FIRST_RELEASE]])


def tensorflow_build() -> str:
    """Tells apart two builds of one version, such as pip's and conda's, without reading them."""
    try:
        folder = tensorflow_folder()
    except UnavailableError:
        return ""
    files = [*folder.glob("libtensorflow*"), *folder.glob("python/_pywrap_tensorflow_internal*")]
    sizes = sorted((path.name, path.stat().st_size) for path in files if path.is_file())
    wheels = sorted(folder.parent.glob("t*flow*.dist-info/WHEEL"))
    notes = [*wheels, *folder.glob("python/platform/build_info.py")]
    return digest([sizes, [(path.parent.name, _file_digest(path)) for path in notes]])


def digest(value: object) -> str:
    """A short, stable hash of JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@cache
def _file_digest(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    except OSError:
        return "unreadable"
