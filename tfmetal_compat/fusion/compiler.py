"""Replaces a function's groups of small ops by generated kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping

import tensorflow as tf

from tfmetal_compat.fusion import grouping, operations, printing, scheduling, simplifying
from tfmetal_compat.fusion.printing import Kernel
from tfmetal_compat.fusion.scheduling import Launch
from tfmetal_compat.fusion.steps import Graph
from tfmetal_compat.graph.shapes import Shape
from tfmetal_compat.native import sources
from tfmetal_compat.runtime.function_view import FunctionView

OP = f"{sources.OP_PREFIX}Fused"

# Takes sources by the kernels' names, and gives the names of those that can now run.
Compile = Callable[[Mapping[str, str]], Collection[str]]


def plan(
    view: FunctionView, left_out: Collection[str] = ()
) -> tuple[Graph | None, dict[Launch, Kernel]]:
    """Changes nothing, and needs no device."""
    may_gain = any(operations.may_fuse(node.op) for node in view.definition.node_def)
    graph = simplifying.read(view) if may_gain else None
    groups = grouping.find(graph, operations.find(graph, left_out)) if graph else []
    return graph, {launch: printing.kernel(launch) for launch in scheduling.launches(groups)}


def fuse(view: FunctionView, compile_kernels: Compile, left_out: Collection[str] = ()) -> int:
    """Edits the view's function, and says how many generated kernels it now launches."""
    graph, kernels = plan(view, left_out)
    if graph is None or not kernels:
        return 0
    ready = compile_kernels({kernel.name: kernel.source for kernel in kernels.values()})
    kernels = {launch: kernel for launch, kernel in kernels.items() if kernel.name in ready}
    for launch, kernel in kernels.items():
        _replace(graph, launch, kernel)
    if kernels:
        graph.write_into(view.definition)
    return len(kernels)


def encode(launch: Launch, kernel: Kernel) -> tuple[list[str], list[int]]:
    """The sizes that are known only at run time, and the plan that host/generated.cc reads."""
    tensors = [value.shape or () for value in (*launch.inputs, *launch.outputs)]
    shapes = [*tensors, *kernel.sizes, *kernel.work]
    names = list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)))

    def listed(shapes: Iterable[Shape]) -> list[int]:
        coded = [
            [s if isinstance(s, int) else -1 - names.index(s) for s in each] for each in shapes
        ]
        return [len(coded), *(number for each in coded for number in (len(each), *each))]

    return names, [*listed(tensors), *listed(kernel.sizes), *listed(kernel.work)]


def _replace(graph: Graph, launch: Launch, kernel: Kernel) -> None:
    names, coded = encode(launch, kernel)
    # An empty tensor carries those sizes in its shape, which costs no launch and no copy.
    sizes = graph.constant([], tf.float32)
    if names:
        inputs = [sizes, graph.vector((0, *names))]
        reshape = graph.new_step("Reshape", inputs, T=tf.float32, Tshape=tf.int32)
        sizes = graph.add(reshape, tf.float32, None)
    members = [operation.step for operation in launch.operations]
    step = graph.new_step(
        OP,
        [*launch.inputs, sizes],
        members[-1],
        Tin=[value.dtype for value in launch.inputs],
        Tout=[value.dtype for value in launch.outputs],
        kernel=kernel.name,
        plan=coded,
        constants=kernel.constants,
    )
    for member in members:
        member.successor = step
        step.after += [other for other in member.after if other not in members]
    for index, value in enumerate(launch.outputs):
        value.reference, value.step = f"{step.node.name}:outputs:{index}", step
