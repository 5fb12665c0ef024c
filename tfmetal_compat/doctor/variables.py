"""Checks of environment variables."""

from __future__ import annotations

import re
import shlex

from tfmetal_compat.doctor.results import Diagnosis
from tfmetal_compat.doctor.subject import Subject
from tfmetal_compat.install import remedies
from tfmetal_compat.install.keras_modules import LEGACY, LEGACY_SPELLINGS

_FIRST_WITH_LEGACY_SWITCH = (2, 15)
_ASKS_FOR_XLA = re.compile(
    r"--tf_xla_auto_jit=(?!0$|-1$).*|--tf_xla_(enable_xla_devices|compile_on_demand)(=true|=1)?"
)
_READ_BY_NOTHING = re.compile(
    r"TF_(METAL|MPS|MLC)_\w+|TF_(ENABLE|DISABLE|USE)_(METAL|MPS|MLC)\w*"
    r"|TFMETAL_COMPAT_(?!(SKIP|CACHE|DEVICE|ROUTE|EMULAT\w+|SIM_\w+)$)\w+"
)
_FOR_CUDA = re.compile(r"--xla_gpu_.*")


def legacy_keras(subject: Subject) -> Diagnosis:
    inventory = subject.inventory
    tensorflow, tf_keras = inventory.tensorflow, inventory.find("tf-keras")
    value = subject.variables.get(LEGACY, "")
    if not value or value.lower() in ("0", "false"):
        return Diagnosis("ok", f"{LEGACY} is off.")
    if tensorflow is None or tensorflow.release < _FIRST_WITH_LEGACY_SWITCH:
        return Diagnosis("ok", f"{LEGACY} is set, and only TensorFlow 2.15 and later read it.")
    if value not in LEGACY_SPELLINGS:
        message = f"TensorFlow ignores {LEGACY}={value}: it knows only 1, true and True."
        return Diagnosis("warning", message, f"export {LEGACY}=1")
    remedy = remedies.install(inventory, remedies.in_step("tf-keras", tensorflow.release))
    if tf_keras is None:
        message = f"{LEGACY} is set, but tf_keras is not installed, so tf.keras cannot load."
        return Diagnosis("error", message, remedy)
    if tf_keras.release[:2] != tensorflow.release[:2]:
        message = f"{LEGACY} selects {tf_keras}, which is not for TensorFlow {tensorflow.version}."
        return Diagnosis("warning", message, remedy)
    return Diagnosis("ok", f"{LEGACY} selects {tf_keras}.")


def xla_flags(subject: Subject) -> Diagnosis:
    messages, commands = [], []
    for variable, pattern, why in (
        ("TF_XLA_FLAGS", _ASKS_FOR_XLA, "turns on XLA, which the Metal plugin cannot run"),
        ("XLA_FLAGS", _FOR_CUDA, "steers XLA on NVIDIA and AMD cards, and does nothing for Metal"),
    ):
        flags = subject.variables.get(variable, "").split()
        unfit = [flag for flag in flags if pattern.fullmatch(flag)]
        if unfit:
            rest = " ".join(flag for flag in flags if flag not in unfit)
            messages.append(f"{variable} has {' '.join(unfit)}, which {why}.")
            commands.append(
                f"export {variable}={shlex.quote(rest)}" if rest else f"unset {variable}"
            )
    if messages:
        return Diagnosis("warning", " ".join(messages), " && ".join(commands))
    return Diagnosis("ok", "No flag turns on XLA.")


def cuda_visible_devices(subject: Subject) -> Diagnosis:
    value = subject.variables.get("CUDA_VISIBLE_DEVICES")
    if value is None:
        return Diagnosis("ok", "CUDA_VISIBLE_DEVICES is not set.")
    if re.match(r"\s*(\d|GPU-|MIG-)", value):
        return Diagnosis("ok", f"CUDA_VISIBLE_DEVICES={value} has no effect on Metal.")
    return Diagnosis(
        "warning",
        f"CUDA_VISIBLE_DEVICES={shlex.quote(value)} does not hide the Metal GPU. To train on the "
        "CPU, use `tfmetal-compat run --cpu`.",
        "unset CUDA_VISIBLE_DEVICES",
    )


def unused(subject: Subject) -> Diagnosis:
    names = sorted(name for name in subject.variables if _READ_BY_NOTHING.fullmatch(name))
    if not names:
        return Diagnosis("ok", "No variable is set that nothing reads.")
    message = f"Neither TensorFlow, the plugin nor this package reads {', '.join(names)}."
    return Diagnosis("warning", message, shlex.join(["unset", *names]))
