"""The error messages that `explain` knows. Where two overlap, the more exact comes first."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version

from tfmetal_compat.install import links, remedies

_ASK = "`tfmetal-compat doctor` gives the command."


class Signature(NamedTuple):
    name: str
    phrases: tuple[str, ...]  # Any one of these identifies it.
    cause: str
    remedy: str
    fix: str = ""  # The fix that cures it; `remedy` is then the way round it without that fix.
    beside: tuple[str, ...] = ()  # If given, one of these must be in the text too.


def _install(requirements: Sequence[str]) -> str:
    return f"python -m pip install {shlex.join(requirements)}"


_RUNNING = (
    Signature(
        "xla",
        (
            "could not find registered platform with id",
            "Could not find compiler for platform METAL",
            "could not find registered compiler for platform METAL",
        ),
        "Something asked for XLA, and the Metal plugin has no XLA compiler. The optimizers of "
        "Keras 2.11, jit_compile=True, grouped convolutions and keras.ops.slice_update all do.",
        "Pass jit_compile=False, or run that part under tf.device('CPU').",
        fix="xla",
    ),
    Signature(
        "collectives",
        (
            "Cannot assign a device for operation Collective",
            "No registered 'Collective",
            "registered to support Op 'Collective",
        ),
        "A distribution strategy put its collective ops on the GPU, where the Metal plugin has no "
        "kernel for them.",
        "Hide the GPU with tf.config.set_visible_devices([], 'GPU').",
        fix="collectives",
    ),
    Signature(
        "variable-ops",
        ("Cannot assign a device",),
        "An op must run where its variable lives, on the GPU, and the Metal plugin has no kernel "
        "for it: slice assignment, Adamax, sparse updates, or a float64 or complex variable.",
        "Create that variable under tf.device('CPU').",
        fix="variable-ops",
    ),
    Signature(
        "channels-first",
        (
            "Conv2D op currently only supports the NHWC tensor format",
            "Conv2DCustomBackpropInputOp only supports NHWC",
            "Conv2DCustomBackpropFilterOp only supports NHWC",
            "PoolingOp only supports NHWC",
            "PoolingGradOp only supports NHWC",
            "convolution on CPU is only supported for NHWC format",
        ),
        "A channels-first op ran on the CPU, whose kernels take only channels-last data.",
        "Use data_format='channels_last'.",
        fix="channels-first",
    ),
    Signature(
        "conv3d",
        (
            "only supports the NHWC tensor format",
            "only supports NDHWC",
            "Conv3D currently only supports dilated rates of 1",
            "CPU implementation does not yet support dilation rates larger than 1",
        ),
        "The Metal plugin has no Conv3D and no 3-D pooling, so the op fell back to the CPU, whose "
        "kernels refuse channels-first data and dilation.",
        "Use data_format='channels_last', without dilation.",
        fix="conv3d",
    ),
    Signature(
        "batch-norm",
        ("input must be 4-dimensional",),
        "Keras 2 gave a rank-5 tensor to fused BatchNormalization, and the Metal plugin's kernel "
        "takes only rank 4.",
        "Pass fused=False to BatchNormalization.",
        fix="batch-norm",
    ),
    Signature(
        "integer-random",
        ("minval must be 0-D",),
        "On the Metal plugin, int32 random numbers with bounds fail, even with scalar bounds.",
        "Draw the integers under tf.device('CPU').",
        fix="integer-random",
    ),
    Signature(
        "optimizer-fusion",
        ("Mutation::Apply error",),
        "The Metal plugin's remapper aborted the process while fusing an optimizer's update. Adam "
        "in a model with BatchNormalization is the reported trigger.",
        "Call tf.config.optimizer.set_experimental_options({'disable_meta_optimizer': True}).",
        fix="optimizer-fusion",
    ),
    Signature(
        "control-flow",
        ("stream cannot wait for itself",),
        "TensorFlow 2.17 gives a plugin's device one stream for two jobs, which breaks loops, "
        "conditionals and recurrent layers.",
        "Install TensorFlow 2.18 or 2.19 with tensorflow-metal 1.2.0.",
        fix="control-flow",
    ),
    Signature(
        "adamw",
        (
            "Unknown optimizer: 'adamw'",
            "'str' object has no attribute 'minimize'",
            "Falling back to the legacy Keras optimizer, i.e., `tf.keras.optimizers.legacy.AdamW`",
            "optimizers.legacy' has no attribute 'AdamW'",
        ),
        "On Apple silicon Keras 2 swaps each optimizer for its legacy twin, and AdamW has none.",
        "With TensorFlow 2.14 or later, pass an AdamW object, not its name.",
        fix="adamw",
    ),
    Signature(
        "legacy-optimizer",
        tuple(f"'{name}' object has no attribute 'build'" for name in ("Adam", "SGD", "RMSprop")),
        "On Apple silicon Keras 2.12 and 2.13 swap a loaded optimizer for its legacy twin, which "
        "cannot take the saved state.",
        "Load the model with compile=False.",
        fix="adamw",
    ),
    Signature(
        "jax",
        ("default_memory_space is not supported", "Mismatched PJRT plugin PJRT API version"),
        "Apple's jax-metal plugin does not fit this JAX.",
        _install(remedies.JAX_WITH_METAL),
    ),
)

_IMPORTING = (
    Signature(
        "plugin-file",
        ("not a mach-o file", "not valid mach-o file", "invalid ELF header", "file too short"),
        "The Metal plugin's file is damaged.",
        f"Install it again; {_ASK}",
        beside=("libmetal_plugin",),
    ),
    Signature(
        "plugin-copies",
        ('platform is already registered with name: "METAL"',),
        "TensorFlow found two copies of the Metal plugin, and loading the second aborts it.",
        f"Remove one copy; {_ASK}",
    ),
    Signature(
        "intel-python",
        (
            "incompatible architecture (have 'arm64', need 'x86_64')",
            "incompatible architecture (have 'x86_64', need 'arm64",
            "instructions, but these aren't available on your machine",
        ),
        "Intel and Apple-silicon code are mixed, most often by an Intel Python under Rosetta.",
        f"Start again from an arm64 Python; {_ASK}",
    ),
    Signature(
        "no-plugin-wheel",
        (
            "No matching distribution found for tensorflow-metal",
            "satisfies the requirement tensorflow-metal",
        ),
        "The Metal plugin has no wheel for this Python or this system.",
        f"Use a Python for which there is one; {_ASK}",
    ),
    Signature(
        "numpy",
        (
            "A module that was compiled using NumPy 1.x cannot be run in NumPy 2",
            "_ARRAY_API not found",
            "numpy.dtype size changed, may indicate binary incompatibility",
        ),
        "NumPy 2 is installed beside code built for NumPy 1, as TensorFlow was up to 2.17.",
        _install(["numpy<2"]),
    ),
    Signature(
        "legacy-keras",
        ("No module named 'tf_keras'", "do not have the tf_keras package installed"),
        "Keras 2 was asked for, by TF_USE_LEGACY_KERAS or by a library, and tf_keras is missing.",
        "Install the tf_keras of your TensorFlow's series: for 2.19, "
        + _install([remedies.in_step("tf-keras", (2, 19))]),
    ),
)


def signatures() -> list[Signature]:
    errors = dict.fromkeys(pair.error for pair in links.pairs() if pair.error)
    unlisted = Signature(
        "plugin-version",
        ("symbol not found", "Library not loaded", "undefined symbol"),
        "The Metal plugin needs something that this TensorFlow does not have.",
        _install(links.newest_working().requirements),
        beside=("libmetal_plugin",),
    )
    return [*map(_link_signature, errors), unlisted, *_IMPORTING, *_RUNNING]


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
        _install(newest.requirements[1:] if plugin_alone else newest.requirements),
    )
