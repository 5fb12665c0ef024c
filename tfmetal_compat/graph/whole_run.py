"""Records where ops run from the first execution on, without starting TensorFlow's runtime."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from tensorflow.python.eager import context

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.graph import recording

if TYPE_CHECKING:
    from tensorflow.python.eager.context import Context


def record() -> Callable[[], list[recording.Node]]:
    """Returns the function that ends the recording and gives its nodes."""
    patches, stack = Patches(), contextlib.ExitStack()
    executions: list[recording.Execution] = []

    def initialize(original: Callable[[Context], None], self: Context) -> None:
        original(self)
        patches.undo()
        executions.append(stack.enter_context(recording.record()))

    def finish() -> list[recording.Node]:
        patches.undo()
        stack.close()
        return [node for execution in executions for node in execution.nodes]

    patches.wrap(context.Context, "ensure_initialized", initialize)
    return finish
