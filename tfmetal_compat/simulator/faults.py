"""The names of the simulator's faults. native/ implements them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfmetal_compat._core import settings
from tfmetal_compat.errors import InputError, unknown_name
from tfmetal_compat.native import sources
from tfmetal_compat.simulator.registry import kernel_ops

FAULTS = {
    "fused_relu_dropped": "In a graph, Relu after MatMul and BiasAdd is lost",
    "fused_relu_dropped_remapper": "The same, fused by TensorFlow's remapper, not by the plugin",
    "fused_relu6_dropped": "In a graph, Relu6 after MatMul and BiasAdd is lost",
    "fused_elu_dropped": "In a graph, Elu after MatMul and BiasAdd is lost",
    "fused_leaky_relu_dropped": "In a graph, LeakyRelu after MatMul and BiasAdd is lost",
    "fused_batch_matmul_dropped": "In a graph, activations after BatchMatMul and BiasAdd are lost",
    "fused_conv_dropped": "In a graph, activations after Conv2D and BiasAdd are lost",
    "fused_past_barrier": "`fused_relu_dropped`, and activations are lost behind Snapshot or AddV2",
    "fused_dtype_collision": "A fused product aborts in float16 after float32, or the reverse",
    "second_adam_abort": "A second, different graph with Keras 2's Adam aborts",
    "rnn_bias_dropped": "LSTM and GRU drop the input bias, and use the recurrent one in its place",
    "rnn_mask_ignored": "LSTM and GRU run through the padding",
    "lstm_state_gradients_swapped": "The gradients of an LSTM's initial h and c are swapped",
    "rnn_inference_abort": "The CudnnRNN ops abort with `is_training=False`",
    "seeded_random_repeat": "A seeded random op gives the same numbers at each call",
    "generator_stale": "`tf.random.Generator` draws from stale memory",
    "batch_norm_epsilon": "Fused batch normalization uses the first epsilon seen for a shape",
    "fill_collision": "Fill, ZerosLike and PadV2 confuse values that agree to six decimals",
    "integer_random": 'Integer random numbers with bounds raise "minval must be 0-D"',
    "slice_gradient": "The gradient of `x[i]` fills every row of a rank-5 tensor",
    "batch_norm_rank5": 'Fused batch normalization of rank 5 raises "input must be 4-dimensional"',
    "optimizer_fusion_abort": 'An unfused optimizer update aborts with "Mutation::Apply error"',
    "conv_wide_channels": "Conv2D's output channels from 65,536 on land in channel 0 and up",
    "random_repeat": "RandomUniform gives the same numbers at each call",
    "sort_negative_zero": "Sorting float32 gives -0 beyond 16 values",
    "matmul_late": "MatMul is 5% off from the eleventh call of the process on",
    "tanh_nan": "float32 Tanh is NaN beyond 44, as with Metal's fast math",
    "random_streams": "Random floats are sound, but not the CPU's for the same seed",
    "noise": "Inexact ops are up to 2 ULP off; `noise:SEED` picks another pattern",
    "foreign_stream": "The plugin has no Metal stream, like one that is not Apple's",
    "shader_error": "Metal refuses to compile the shaders of this package",
    "scale:OP": "All values of OP are 0.2% too large",
    "last:OP": "The last element of OP's result is wrong",
    "large:OP": "`scale:OP`, but only where an input or output has over 65,536 elements",
    "error:OP": "OP raises InternalError",
    "abort:OP": "OP aborts the process",
    "hang:OP": "OP never returns",
    "leak:OP": "OP leaks 1 MiB at each launch",
}
DEFAULT_FAULTS = (
    *("fused_relu_dropped", "fused_relu6_dropped", "fused_batch_matmul_dropped"),
    *("fused_dtype_collision", "second_adam_abort", "batch_norm_epsilon", "fill_collision"),
    *("rnn_bias_dropped", "rnn_mask_ignored", "lstm_state_gradients_swapped"),
    *("rnn_inference_abort", "seeded_random_repeat", "generator_stale"),
    *("integer_random", "slice_gradient"),
)

_GROUPS = {"default": DEFAULT_FAULTS, "none": ()}
_NUMBER = re.compile(r"[0-9]{1,18}")


def resolve(faults: str | Iterable[str] | None) -> list[str]:
    """The faults meant by these names, sorted. A typo must not pass for a healthy device."""
    if faults is None:
        faults = DEFAULT_FAULTS
    names = settings.split_names(faults if isinstance(faults, str) else ",".join(faults))
    resolved = {fault for name in names for fault in _GROUPS.get(name, [name])}
    for fault in sorted(resolved):
        _check(fault)
    return sorted(resolved)


def _check(fault: str) -> None:
    kind, *arguments = fault.split(":")
    if f"{kind}:OP" in FAULTS:
        if not arguments:
            raise InputError(f"The fault {fault!r} needs an op, as in '{kind}:MatMul'.")
        op = arguments.pop(0)
        # The prefix alone stands for all our kernels.
        ours = [sources.OP_PREFIX + name for name in ("", "Fused", *sources.kernel_ops())]
        if op not in kernel_ops() and op not in ours:
            raise unknown_name("simulator op", op, [*kernel_ops(), *ours])
    elif kind not in FAULTS:
        raise unknown_name("fault", fault, [*FAULTS, *_GROUPS])
    elif arguments and kind != "noise":
        raise InputError(f"The fault {kind!r} takes no argument, but got {fault!r}.")
    if arguments and not _NUMBER.fullmatch(":".join(arguments)):
        raise InputError(f"The fault {fault!r} must end in a whole number, as in 'hang:Mul:100'.")
