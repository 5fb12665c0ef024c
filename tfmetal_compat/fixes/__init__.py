"""The table of fixes. Where two have a rule for the same op, the earlier one is asked first."""

from tfmetal_compat.fixes.base import Fix

FIXES = (
    Fix(
        "plugin-guard",
        "A plugin that cannot load makes `import tensorflow` fail.",
        guards_import=True,
        always_needed=True,
    ),
    Fix("xla", "The device has no XLA compiler.", removes_xla=True),
    Fix(
        "cpu-fallback",
        "`parity-check --fix` recorded ops that this device computes wrongly.",
        follows_record=True,
    ),
    Fix(
        "activations",
        "The plugin's graph pass fuses activations and loses them.",
        turns_pass_off=True,
        old_weights="lost its ReLUs",
    ),
    Fix(
        "adamw",
        "Keras's fallback to legacy optimizers fails or drops settings, and unfused Adam is slow.",
        on_apple_silicon=True,
    ),
    Fix("conv3d", "The plugin has no 3-D kernels, and the CPU's refuse channels-first."),
    Fix("batch-norm", "The plugin's fused batch normalization refuses rank 5."),
    Fix("integer-random", "The plugin's integer random numbers raise when given bounds."),
    Fix("slice-gradient", "The plugin's gradient of `x[i]` can be wrong."),
    Fix(
        "recurrent",
        "The plugin's LSTM and GRU drop a bias, ignore masks and swap two gradients.",
        old_weights="ignored GRU biases and masks",
    ),
    Fix("seeded-random", "The plugin repeats seeded random numbers, and breaks generators."),
    Fix("kernel-cache", "The plugin reuses one call's settings for another of the same shape."),
    Fix("op-faults", "The plugin gets single ops wrong for some of their arguments."),
    Fix("variable-ops", "An op must run where its variable lives, and the plugin lacks kernels."),
    Fix(
        "missing-kernels", "TensorFlow leaves some ops on the GPU though it has no kernel for them."
    ),
    Fix("optimizer-fusion", "The plugin's graph pass can abort on an optimizer's update."),
    Fix("gpu-placement", "Ops that the plugin lacks send a training step to the CPU and back."),
    Fix("fused-ops", "Keras spells out work for which the plugin has one kernel."),
    Fix("fusion", "Without XLA, every small op is a launch of its own."),
    Fix("channels-first", "The CPU refuses channels-first ops that fall back to it."),
    Fix(
        "control-flow",
        "TensorFlow 2.17 fails in loops and conditionals on a plugin's device.",
        always_needed=True,
    ),
    Fix("collectives", "The plugin has no kernels for communication between workers."),
)
