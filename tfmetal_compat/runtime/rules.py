"""What a fix tells the runtime: which ops to replace, when, and with what."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np
    import tensorflow as tf

    from tfmetal_compat.runtime.function_view import FunctionView


# An op's attributes by name. Their types vary with the op.
Attributes = dict[str, Any]


class Op(Protocol):
    """One op that is about to run, eagerly or as a node of a function."""

    type: str
    eager: bool
    on_cpu: bool  # It is placed on the CPU, and only rules with `on_cpu` see it.
    on_gpu: bool  # False where it may run on the CPU. A GPU-only op needs this to be true.
    is_colocated: bool  # It must run wherever some other node does.
    is_inlined: bool  # A loop or a conditional whose ops TensorFlow places one by one.
    lost_xla: bool  # It stands in a function that asked for XLA and will not get it.

    def attr(self, name: str) -> Any:
        """The attribute or its default: a str, number, bool, tf.DType or a list of them."""

    def attrs(self) -> Attributes:
        """Every attribute that `tf.raw_ops` takes as an argument; inferred ones are left out."""

    def rerun(self, *inputs: tf.Tensor, **attrs: object) -> list[tf.Tensor]:
        """Emits this very op on other inputs, flat as `lower` gets them, or other attributes."""

    def has_kernel(self, device_type: str = "GPU") -> bool:
        """Whether that kind of device has a kernel for this op and its dtypes."""

    def input_shape(self, index: int) -> tf.TensorShape:
        """In a graph the first call infers shapes, so ask last."""

    def output_shape(self, index: int = 0) -> tf.TensorShape:
        """As `input_shape`, but unknown for an eager op."""

    def is_scalar(self, index: int) -> bool:
        """Whether that input plainly is one. Unlike `input_shape`, it costs next to nothing."""

    def constant(self, index: int) -> np.ndarray | None:
        """That input as a NumPy array, or None if it is not known before the op runs."""

    def literal(self, index: int) -> np.ndarray | None:
        """As `constant`, but it looks no further than that input's own node, which costs less."""

    def producer(self, index: int) -> Op | None:
        """The node that makes that input. None for an argument or an eager op."""

    def overwrites(self, read: Op) -> bool:
        """Whether this is the next write to the variable that that node has read."""

    def is_sole_consumer(self, index: int) -> bool:
        """Whether nothing but this op uses the node that makes that input."""


@dataclass(frozen=True)
class Decline:
    """What `when` returns in place of False to say why. `run --placement` shows the reason."""

    reason: str

    def __bool__(self) -> bool:
        return False


def always(op: Op) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class Rule:
    """Replaces an op by `lower(op, *inputs)`, which is ordinary TensorFlow code.

    For an eager op `lower` runs with the tape stopped; for a node it is traced and spliced into
    a copy of the function. Gradients are those of the stock op, so backward ops need rules of their
    own. What `lower` emits passes through the other rules. The first rule that matches is used.

    Traces are shared between nodes with equal attributes, dtypes and `variant(op)`, and with
    `static_shapes` equal shapes, so `lower` may depend on nothing else.
    """

    ops: Collection[str]
    lower: Callable[..., object]
    when: Callable[[Op], bool | Decline] = always
    eager: bool = True
    graph: bool = True
    # Leaving TensorFlow's eager fast path is slow, so this can rule a call out before `when`. It
    # gets the inputs as the user gave them, followed by each attribute's name and value.
    eager_filter: Callable[[Sequence[object]], bool] | None = None
    # Traces `lower` with the inputs' inferred shapes; otherwise even their ranks are unknown.
    static_shapes: bool = False
    variant: Callable[[Op], object] | None = None
    # Also matches work that is placed on the CPU.
    on_cpu: bool = False
    # Swallows the node that makes this input, whose own inputs take its place. `when` must check
    # `is_sole_consumer` for it. With `depth` 2, so too the node that makes that node's first input.
    absorbs: int | None = None
    depth: int = 1


RuleSet = Sequence[Rule]
# Edits a whole function after the rules, and says in how many places. If it raises, it has not.
GraphPass = Callable[["FunctionView"], int]
