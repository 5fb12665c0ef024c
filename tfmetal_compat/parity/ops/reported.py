"""Which of the plugin's known faults this device has."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from tfmetal_compat.install import environment


class Fault(NamedTuple):
    symptom: str
    is_predicted: bool = False  # Only emulation has shown it; the others were reported from Macs.
    is_cured: bool = True  # By the import. The others need `parity-check --fix`.
    aborts: bool = False


KNOWN = {
    "fused_relu_dropped": Fault("A ReLU after a Dense layer is lost inside a graph"),
    "slice_gradient": Fault("The gradient of x[i] reaches every row of a rank-5 tensor"),
    "integer_random": Fault("Integer random numbers with bounds raise an error"),
    "batch_norm_rank5": Fault("Fused batch normalization refuses rank 5"),
    "optimizer_fusion_abort": Fault("The graph pass aborts on an optimizer's update"),
    "conv_wide_channels": Fault(
        "A convolution with 65,537 filters mixes up its channels", is_cured=False
    ),
    "random_repeat": Fault("Random ops give the same numbers at each call", is_cured=False),
    "sort_negative_zero": Fault("Sorting more than 16 values gives -0", is_cured=False),
    "matmul_late": Fault("A matrix product goes wrong after some calls", is_cured=False),
    "tanh_nan": Fault("Tanh gives NaN for large inputs", is_cured=False),
    "rnn_bias_dropped": Fault("A GRU is wrong once its biases are not zero", True),
    "rnn_mask_ignored": Fault("LSTM and GRU ignore masks", True),
    "lstm_state_gradients_swapped": Fault(
        "The gradients of an LSTM's two states are swapped", True
    ),
    "seeded_random_repeat": Fault("Seeded random ops repeat at every call", True),
    "generator_stale": Fault("tf.random.Generator draws from stale memory", True),
    "batch_norm_epsilon": Fault("Batch normalization gets an earlier layer's epsilon", True),
    "fill_collision": Fault("Fill confuses tiny values with each other and with 0", True),
    "fused_dtype_collision": Fault(
        "A Dense layer aborts in one precision after another", True, aborts=True
    ),
    "second_adam_abort": Fault("A second model with Keras 2's Adam aborts", True, aborts=True),
}


class Presence(NamedTuple):
    status: str  # "present", "absent" or "unchecked".
    detail: str = ""


def find_faults(
    env: Mapping[str, str] | None = None,
    timeout: float = 20,
    *,
    quick: bool = False,
    with_fixes: bool = False,
) -> dict[str, Presence]:
    """Tries each in a child; with `quick`, only those that `parity-check --quick` has.

    Raises UnavailableError if there is no GPU.
    """
    environment.tensorflow_folder()
    from tfmetal_compat.parity.ops import selection
    from tfmetal_compat.parity.ops.cases import all_cases
    from tfmetal_compat.parity.ops.investigation import Investigation
    from tfmetal_compat.parity.ops.runner import Runner

    cases = [case for case in all_cases() if case.fault and (case.quick or not quick)]
    faults = {case.fault for case in cases}
    # A gradient's own op is blamed only if the forward case passes.
    names = {name for case in cases for name in (case.name, case.name.removesuffix("/gradient"))}
    cases = [replace(c, quick=c.quick or c.modes) for c in all_cases() if c.name in names]
    runner = Runner(os.environ if env is None else env, with_fixes=with_fixes, timeout=timeout)
    with runner.worker:
        device = runner.start()
        investigation = Investigation([runner], device)
        investigation.run(selection.jobs_for(cases, device, quick=True))

    found = {}
    for name in (name for name in KNOWN if name in faults):
        tried = [f for f in investigation.findings if f.job.case.fault == name]
        own = [f for f in tried if f.blames_its_own_ops]
        if own and KNOWN[name].aborts and all(f.result.status == "mismatch" for f in own):
            found[name] = Presence(
                "unchecked", "Its case does not abort, but another fault makes it wrong."
            )
        elif own:
            found[name] = Presence("present", f"{own[0].result.case}: {own[0].result.message}")
        elif tried and all(f.result.status in ("pass", "cpu") for f in tried):
            found[name] = Presence("absent")
        else:
            reasons = [f.result.message for f in tried if f.result.message]
            found[name] = Presence("unchecked", "".join(reasons[:1]) or "its case could not run")
    return found
