"""Keeps a function's work on the GPU where the plugin lacks an op, and its seeds on the host.

Each op on the CPU costs two copies, and makes the CPU wait for the GPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from types import ModuleType

import numpy as np
import tensorflow as tf

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes import plugin_ops
from tfmetal_compat.fixes.base import Hooks
from tfmetal_compat.fixes.fusion import route as fusion
from tfmetal_compat.graph import devices, op_defs, registry
from tfmetal_compat.install import keras_modules
from tfmetal_compat.lowering import cpu, einsum, resampling, stand_ins
from tfmetal_compat.runtime.rules import Decline, Op, Rule, RuleSet, always

_SHORT = (tf.float16, tf.bfloat16)
_FLOATS = (tf.float32, *_SHORT)
_ONLY_FLOAT32 = """Sigmoid SigmoidGrad Log1p RsqrtGrad L2Loss ZerosLike OnesLike OneHot
ResizeBilinear UnsortedSegmentSum ReverseSequence DepthToSpace SpaceToDepth ScatterNd
TensorScatterAdd TensorScatterUpdate TopKV2 Snapshot""".split()  # noqa: SIM905
_LARGEST_RESIZE = 2048  # Beyond this many pixels a side, a dense matrix of weights is too costly.


def rules() -> RuleSet:
    return [
        _rule(["All"], _all_of_scalars, _is_of_packed_scalars, absorbs=0),
        _rule(["All", "Any"], _stand_in, _has_flags_on_gpu),
        _rule(["Einsum"], _stand_in, _is_plain_einsum, static_shapes=True),
        _rule(["Pack", "Unpack", "ArgMax", "ArgMin"], _stand_in, _has_input_on_gpu),
        _rule(["IsFinite", "IsInf", "IsNan"], _stand_in, _has_input_on_gpu),
        _rule(["SqrtGrad", "ReciprocalGrad"], _stand_in),
        _rule(["Erfc"], _stand_in, lambda op: _is_in_gelu(op) and not fusion.is_used()),
        _by_literal(["ReverseV2"], lambda op, x, _: stand_ins.reverse(x, _listed(op))),
        _by_literal(["SpaceToBatchND"], _to_batch),
        _by_literal(["BatchToSpaceND"], _to_space),
        _by_literal(["ResizeNearestNeighbor"], _resize_nearest, _has_small_image),
        _rule(
            ["ResizeBilinearGrad", "ResizeNearestNeighborGrad"],
            _resize_gradient,
            _has_small_image,
            static_shapes=True,
        ),
        Rule(["Fill"], _fill, lambda op: op.attr("T") in _SHORT and op.on_gpu, eager=False),
        Rule(_ONLY_FLOAT32, _in_float32, _has_only_float32_kernel, eager=False),
        Rule(["AssignVariableOp"], _increment, _is_count_of_steps, absorbs=1),
        Rule(["Cast"], _cast_then_add, _is_of_next_step, absorbs=0),
        Rule(["Cast"], cpu.rerun_on_cpu, _is_between_host_integers, eager=False),
    ]


def patch_keras(patches: Patches, keras: ModuleType) -> None:
    """Only the CPU can compute with a seed, and the GPU's random ops read it on the host."""

    def create_on_host(original: Callable[..., None], *given: object, **named: object) -> None:
        with tf.device(None if tf.distribute.has_strategy() else devices.CPU):
            original(*given, **named)

    if keras_modules.is_keras3(keras):
        patches.wrap(keras.random.SeedGenerator, "__init__", create_on_host)


def _rule(
    ops: Collection[str],
    lower: Callable[..., object],
    when: Callable[[Op], bool] = always,
    *,
    static_shapes: bool = False,
    absorbs: int | None = None,
    variant: Callable[[Op], object] | None = None,
) -> Rule:
    def is_wanted(op: Op) -> bool | Decline:
        is_float = "T" not in op_defs.attribute_names(op.type) or op.attr("T") in _FLOATS
        if not (op.on_gpu and is_float and not op.has_kernel("GPU") and when(op)):
            return False
        return plugin_ops.is_right(op.type) or Decline("its stand-in failed the device test")

    return Rule(
        ops, lower, is_wanted, False, static_shapes=static_shapes, variant=variant, absorbs=absorbs
    )


def _by_literal(
    ops: Collection[str], lower: Callable[..., object], when: Callable[[Op], bool] = always
) -> Rule:
    """For ops whose lowering needs the value of the second input, and the rank of the first."""

    def is_known(op: Op) -> bool:
        return op.constant(1) is not None and bool(op.input_shape(0).rank) and when(op)

    return _rule(ops, lower, is_known, static_shapes=True, variant=_listed)


def _listed(op: Op) -> list[int]:
    return np.ravel(np.asarray(op.constant(1))).tolist()


def _stand_in(op: Op, *inputs: tf.Tensor) -> object:
    return stand_ins.STAND_INS[op.type](op.attrs(), *inputs)


def _has_input_on_gpu(op: Op) -> bool:
    producer = op.producer(0)
    return producer is None or not producer.on_cpu


def _has_flags_on_gpu(op: Op) -> bool:
    """Most flags are about sizes, and are on the host already."""
    producer = op.producer(0)
    while producer is not None and producer.type.startswith("Logical"):
        producer = producer.producer(0)
    if producer is None or "T" not in op_defs.attribute_names(producer.type):
        return False
    return producer.on_gpu and producer.attr("T") in _FLOATS


def _is_of_packed_scalars(op: Op) -> bool:
    """As where mixed precision asks whether every gradient is finite."""
    packed = op.producer(0)
    if packed is None or packed.type != "Pack" or not op.is_sole_consumer(0):
        return False
    parts = filter(None, map(packed.producer, range(packed.attr("N"))))
    if not any(part.type == "All" and _has_flags_on_gpu(part) for part in parts):
        return False
    return op.output_shape().rank == packed.input_shape(0).rank == 0


def _all_of_scalars(op: Op, *flags_and_axes: tf.Tensor) -> tf.Tensor:
    return stand_ins.all_of(*flags_and_axes[:-1])


def _is_plain_einsum(op: Op) -> bool:
    ranks = [op.input_shape(index).rank for index in range(op.attr("N"))]
    return einsum.parse(op.attr("equation"), ranks) is not None


def _is_in_gelu(op: Op) -> bool:
    """There the result is only added to or multiplied with numbers near 1, as erf's was."""
    product = op.producer(0)
    factor = product.constant(1) if product is not None and product.type == "Mul" else None
    return factor is not None and factor.ndim == 0 and abs(abs(factor) - math.sqrt(0.5)) < 1e-2


def _to_batch(op: Op, x: tf.Tensor, _: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
    return resampling.space_to_batch(x, _listed(op), widths)


def _to_space(op: Op, x: tf.Tensor, _: tf.Tensor, crops: tf.Tensor) -> tf.Tensor:
    return resampling.batch_to_space(x, _listed(op), tf.cast(crops, tf.int32))


def _has_small_image(op: Op) -> bool:
    shapes = op.input_shape(0), op.output_shape()
    sides = [side for shape in shapes for side in shape.with_rank(4).as_list()[1:3]]
    return all(side and side <= _LARGEST_RESIZE for side in sides)


def _resize_nearest(op: Op, image: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    return resampling.resize_nearest(op.attrs(), image, _listed(op))


def _resize_gradient(op: Op, upstream: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    forward, sizes = op.type.removesuffix("Grad"), op.output_shape()[1:3]
    return tf.cast(resampling.resize_gradient(forward, op.attrs(), upstream, sizes), op.attr("T"))


def _fill(op: Op, sizes: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return tf.broadcast_to(tf.reshape(value, []), sizes)


def _has_only_float32_kernel(op: Op) -> bool:
    if not op.on_gpu or op.attr("T") not in _SHORT or op.has_kernel("GPU"):
        return False
    return registry.has_kernel(op.type, {"T": tf.float32})


def _in_float32(op: Op, *inputs: tf.Tensor) -> list[tf.Tensor]:
    short = op.attr("T")
    first, *rest = op.rerun(*(tf.cast(x, tf.float32) if x.dtype == short else x for x in inputs))
    return [first if op.type == "ResizeBilinear" else tf.cast(first, short), *rest]


def _read_under_addition(op: Op, index: int) -> Op | None:
    """The read in `counter + constant`, for which the plugin has no integer kernel."""
    total = op.producer(index)
    if total is None or total.type != "AddV2" or total.has_kernel() or total.on_cpu:
        return None
    read = total.producer(0)
    fits = read is not None and read.type == "ReadVariableOp" and total.attr("T") == tf.int64
    return read if fits and total.is_scalar(0) and total.is_scalar(1) else None


def _is_count_of_steps(op: Op) -> bool:
    read = _read_under_addition(op, 1) if op.attr("dtype") == tf.int64 else None
    return read is not None and op.overwrites(read)


def _increment(op: Op, variable: tf.Tensor, _: tf.Tensor, step: tf.Tensor) -> None:
    tf.raw_ops.AssignAddVariableOp(resource=variable, value=step)


def _is_of_next_step(op: Op) -> bool:
    total = op.producer(0)
    if total is None or op.attr("DstT") != tf.float32 or _read_under_addition(op, 0) is None:
        return False
    cast = total.producer(1)
    step = cast.literal(0) if cast is not None and cast.type == "Cast" else total.literal(1)
    return step is not None and step == 1  # A larger one could cancel what float32 has rounded.


def _cast_then_add(op: Op, count: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    return tf.cast(count, tf.float32) + 1


def _is_between_host_integers(op: Op) -> bool:
    producer = op.producer(0)
    if producer is None or not (op.attr("SrcT").is_integer and op.attr("DstT").is_integer):
        return False
    return producer.type not in ("ArgMax", "ArgMin") and not producer.has_kernel("GPU")


HOOKS = Hooks(rules=rules, patch_keras=patch_keras)
