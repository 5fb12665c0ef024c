"""The errors of installing and importing TensorFlow. The more exact come first."""

from __future__ import annotations

from packaging.version import Version

from tfmetal_compat.doctor.signature import ASK, Signature, pip_install
from tfmetal_compat.install import links, remedies

_ANOTHER_PYTHON = f"Use a Python for which there is one; {ASK} {remedies.OTHER_BACKENDS}"
_OLD_MACOS = Signature(
    "macos",
    (
        "Symbol not found: _OBJC_CLASS_$_",
        "Expected in: /System/Library",
        "Expected in: /usr/lib",
        "Library not loaded: /System/Library",
        "which is newer than running OS",
    ),
    "The missing piece belongs to macOS itself, so this macOS is too old for the plugin.",
    "Update macOS. Another TensorFlow will not help.",
    beside=("libmetal_plugin",),
    replaces=("plugin-version",),
)

_IMPORTING = (
    Signature(
        "setuptools",
        ("No module named 'distutils'",),
        "Python 3.12 has no distutils, which TensorFlow up to 2.18 imports. setuptools has one.",
        pip_install(["setuptools"]),
    ),
    Signature(
        "pyarrow",
        ("mutex lock failed: Invalid argument", "RAW: Lock blocking"),
        "TensorFlow 2.20 and pyarrow 21 clash in one process, which then aborts or hangs. pandas "
        "imports pyarrow if it is installed.",
        pip_install([remedies.SAFE_PYARROW]),
    ),
    Signature(
        "plugin-file",
        ("not a mach-o file", "not valid mach-o file", "invalid ELF header", "file too short"),
        "The Metal plugin's file is damaged.",
        f"Install it again; {ASK}",
        beside=("libmetal_plugin",),
    ),
    Signature(
        "plugin-copies",
        ('platform is already registered with name: "METAL"',),
        "TensorFlow found two copies of the Metal plugin, and loading the second aborts it.",
        f"Remove one copy; {ASK}",
    ),
    Signature(
        "intel-python",
        (
            "incompatible architecture (have 'arm64', need 'x86_64')",
            "incompatible architecture (have 'x86_64', need 'arm64",
            "instructions, but these aren't available on your machine",
            "illegal hardware instruction",
            "Illegal instruction",
            "SIGILL",
        ),
        "Intel and Apple-silicon code are mixed, most often by an Intel Python under Rosetta.",
        f"Start again from an arm64 Python; {ASK}",
    ),
    Signature(
        "no-plugin-wheel",
        (
            "No matching distribution found for tensorflow-metal",
            "satisfies the requirement tensorflow-metal",
        ),
        "The Metal plugin has no wheel for this Python or this system.",
        _ANOTHER_PYTHON,
    ),
    Signature(
        "no-plugin-wheel",
        (
            "no wheels with a matching",
            "have a source distribution or wheel for the current platform",
            "no versions of tensorflow-metal",
        ),
        "The Metal plugin has no wheel for this Python or this system.",
        _ANOTHER_PYTHON,
        beside=("tensorflow-metal",),
    ),
    Signature(
        "numpy",
        (
            "A module that was compiled using NumPy 1.x cannot be run in NumPy 2",
            "_ARRAY_API not found",
            "numpy.dtype size changed, may indicate binary incompatibility",
        ),
        "NumPy 2 is installed beside code built for NumPy 1, as TensorFlow was up to 2.17.",
        pip_install(["numpy<2"]),
    ),
    Signature(
        "numpy-2.6",
        ("'builtin_function_or_method' object has no attribute '_tf_api_names'",),
        "TensorFlow up to 2.22.1 cannot be imported with NumPy 2.6 or later.",
        pip_install(["numpy<2.6"]),
    ),
    Signature(
        "legacy-keras",
        ("No module named 'tf_keras'", "do not have the tf_keras package installed"),
        "Keras 2 was asked for, by TF_USE_LEGACY_KERAS or by a library, and tf_keras is missing.",
        "Install the tf_keras of your TensorFlow's series: for 2.19, "
        + pip_install([remedies.in_step("tf-keras", (2, 19))]),
    ),
)


def signatures() -> list[Signature]:
    errors = dict.fromkeys(pair.error for pair in links.pairs() if pair.error)
    unlisted = Signature(
        "plugin-version",
        ("symbol not found", "Library not loaded", "undefined symbol"),
        "The Metal plugin needs something that this TensorFlow does not have.",
        pip_install(links.newest_working().requirements),
        beside=("libmetal_plugin",),
    )
    return [_OLD_MACOS, *map(_link_signature, errors), unlisted, *_IMPORTING]


def _link_signature(error: str) -> Signature:
    failing = [pair for pair in links.pairs() if pair.error == error]
    plugins = sorted({pair.plugin for pair in failing}, key=Version)
    tensorflows = [pair.tensorflow for pair in failing]
    newest = links.newest_working()
    upgraded = [links.find(newest.plugin, version) for version in tensorflows]
    plugin_alone = all(pair and pair.error is None for pair in upgraded)
    return Signature(
        "plugin-version",
        (error,),
        "The Metal plugin does not fit this TensorFlow, though pip installs any pair. This message "
        f"comes from tensorflow-metal {' to '.join(dict.fromkeys([plugins[0], plugins[-1]]))} with "
        f"TensorFlow {links.series_range(tensorflows)}. `tfmetal-compat doctor` finds the smallest "
        "change for your environment.",
        pip_install(newest.requirements[1:] if plugin_alone else newest.requirements),
    )
