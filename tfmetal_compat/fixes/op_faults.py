"""Single ops that the plugin gets wrong, refuses or dies of, for some of their arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import tensorflow as tf

from tfmetal_compat.fixes import variable_ops
from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.lowering import cpu, cpu_ops, layouts, updates
from tfmetal_compat.runtime.arguments import attribute, is_dilated
from tfmetal_compat.runtime.rules import Op, Rule, RuleSet, always

_DEPTHWISE = [op for op in layouts.ROLES if op.startswith("Depthwise")]
_ADAGRAD = ("ResourceApplyAdagrad", "ResourceApplyAdagradV2")
_RANDOM_FLOATS = [
    *("RandomUniform", "RandomStandardNormal", "TruncatedNormal"),
    *(
        f"Stateless{kind}{version}"
        for kind in ("RandomUniform", "RandomNormal", "TruncatedNormal")
        for version in ("", "V2")
    ),
]
_MASKS = ("begin_mask", "end_mask", "shrink_axis_mask")


def rules() -> RuleSet:
    return [
        _when_attr(["LeakyRelu"], _leaky_relu, "alpha", lambda alpha: alpha > 1),
        _when_attr(["ResourceApplyAdam"], _spelt_out, "use_nesterov", bool),
        _when_attr(_ADAGRAD, _spelt_out, "update_slots", lambda updated: not updated),
        _when_attr(["ResourceGather"], variable_ops.gather_from_value, "batch_dims", bool),
        _when_attr(_RANDOM_FLOATS, _drawn_in_float32, "dtype", lambda dtype: dtype == tf.float16),
        _when_attr(
            ["MaxPool"], cpu.rerun_on_cpu, "ksize", lambda size: size[-1] > 1, _is_channels_last
        ),
        _when_attr(["StridedSlice"], _without_ellipsis, "ellipsis_mask", bool, _has_idle_ellipsis),
        _on_gpu(["Log1p"], _log1p),
        _on_gpu(["TruncateDiv"], cpu.rerun_on_cpu),
        _on_gpu(["Concat"], lambda op, axis, *values: tf.concat(values, axis)),
        _on_gpu(_DEPTHWISE, _undilated, lambda op: max(op.attr("dilations")) > 1, is_dilated),
        _on_gpu(["BiasAddGrad"], _summed_in_float32, _may_be_odd_and_short, _is_short),
        _on_gpu(["ResizeBilinear"], _resized_unless_empty, _may_have_no_image, _may_be_empty),
        Rule(
            ["Sum", "Mean", "Max", "Min", "Prod"],
            cpu.rerun_on_cpu,
            _is_empty,
            graph=False,
            eager_filter=_may_be_empty,
        ),
    ]


def _on_gpu(
    ops: Collection[str],
    lower: Callable[..., object],
    when: Callable[[Op], bool] = always,
    eager_filter: Callable[[Sequence[object]], bool] | None = None,
) -> Rule:
    return Rule(ops, lower, lambda op: op.has_kernel() and when(op), eager_filter=eager_filter)


def _when_attr(
    ops: Collection[str],
    lower: Callable[..., object],
    name: str,
    is_affected: Callable,
    when: Callable[[Op], bool] = always,
) -> Rule:
    def may_be_affected(arguments: Sequence[object]) -> bool:
        given = attribute(arguments, name)
        return given is not None and bool(is_affected(given))

    return Rule(
        ops,
        lower,
        lambda op: bool(is_affected(op.attr(name))) and op.has_kernel() and when(op),
        eager_filter=may_be_affected,
    )


def _leaky_relu(op: Op, x: tf.Tensor) -> tf.Tensor:
    return tf.where(x > 0, x, x * op.attr("alpha"))


def _log1p(op: Op, x: tf.Tensor) -> tf.Tensor:
    """The plugin takes log(1 + x). The quotient makes up for the rounding of that sum."""
    total = tf.maximum(x + 1, -1)  # Or Grappler would put Log1p back.
    near_zero = tf.where(tf.equal(total, 1), x, tf.math.log(total) * (x / (total - 1)))
    return tf.where(x > 1, tf.math.log(total), near_zero)


def _spelt_out(op: Op, *inputs: tf.Tensor) -> None:
    handles = [tensor for tensor in inputs if tensor.dtype == tf.resource]
    values = [tf.raw_ops.ReadVariableOp(resource=each, dtype=op.attr("T")) for each in handles]
    settings = updates.Settings(tf.sqrt, tf.maximum, op.attrs())
    updated = updates.FORMULAS[op.type](settings, *values, *inputs[len(handles) :])
    for handle, value in zip(handles, updated):
        tf.raw_ops.AssignVariableOp(resource=handle, value=value)


def _undilated(op: Op, *inputs: tf.Tensor) -> tf.Tensor:
    return cpu_ops.run(op.type, op.attrs(), *inputs)


def _drawn_in_float32(op: Op, *inputs: tf.Tensor) -> tf.Tensor:
    (wide,) = op.rerun(*inputs, dtype=tf.float32)
    if "Uniform" in op.type:  # The low ten bits, as the CPU takes them. Rounding could give 1.
        wide = tf.floor(wide * 2**23) / 2**10
        wide -= tf.floor(wide)
    return tf.cast(wide, tf.float16)


def _is_channels_last(op: Op) -> bool:
    return op.attr("data_format") == "NHWC"


def _is_short(arguments: Sequence[object]) -> bool:
    return getattr(arguments[0], "dtype", None) in (tf.float16, tf.bfloat16)


def _may_be_odd_and_short(op: Op) -> bool:
    """The kernel then clears its result beyond the buffer's end."""
    if op.attr("T") == tf.float32:
        return False
    shape = op.input_shape(0)
    channels = shape[1 if op.attr("data_format") == "NCHW" else -1] if shape.rank else None
    return channels is None or channels % 2 == 1


def _summed_in_float32(op: Op, values: tf.Tensor) -> tf.Tensor:
    return tf.cast(op.rerun(tf.cast(values, tf.float32))[0], values.dtype)


def _may_be_empty(arguments: Sequence[object]) -> bool:
    return 0 in getattr(arguments[0], "shape", ())


def _may_have_no_image(op: Op) -> bool:
    return not op.input_shape(0).with_rank(4)[0]


def _resized_unless_empty(op: Op, images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """For an empty batch the plugin gives no output at all."""
    sizes = tf.shape(images)
    return tf.cond(
        sizes[0] > 0,
        lambda: op.rerun(images, size)[0],
        lambda: tf.zeros([0, size[0], size[1], sizes[3]]),
    )


def _is_empty(op: Op) -> bool:
    return op.has_kernel() and op.input_shape(0).num_elements() == 0


def _has_idle_ellipsis(op: Op) -> bool:
    """After an ellipsis that stands for no axis, a backward slice loses its end mask."""
    strides = op.literal(3)
    if strides is None or strides.min() > 0 or op.attr("new_axis_mask"):
        return False
    return bool(op.input_shape(0).rank == strides.size - 1)


def _without_ellipsis(op: Op, x: tf.Tensor, *bounds: tf.Tensor) -> tf.Tensor:
    bit = op.attr("ellipsis_mask")
    at = bit.bit_length() - 1
    masks = {name: op.attr(name) % bit + op.attr(name) // (2 * bit) * bit for name in _MASKS}
    kept = (tf.concat([vector[:at], vector[at + 1 :]], 0) for vector in bounds)
    return op.rerun(x, *kept, **masks, ellipsis_mask=0)[0]


HOOKS = Hooks(rules=rules)
