"""What the device made of a program: which nodes it fused or rewrote, and where each ran."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from tfmetal_compat.graph import recording
from tfmetal_compat.models import randomness
from tfmetal_compat.models.layer_names import LayerNames
from tfmetal_compat.parity.model.results import Fallback

_BRANCH = re.compile(r"/(?:body|cond|then|else|branch\d+)/_\d+(?=/)")
_FLOATS = ("float", "bfloat", "complex")
# Where the program could not run whole, these are assumed to fuse wherever they meet.
_USUALLY_FUSED = re.compile(
    r"MatMul|BatchMatMul|Conv[23]D$|DepthwiseConv2dNative$|BiasAdd$|Add(V2)?$|FusedBatchNorm"
    r"|Relu6?$|Elu$|LeakyRelu$|Tanh$|Sigmoid$"
)


class Placement:
    def __init__(self, nodes: Iterable[recording.Node] | None = None) -> None:
        self.known = nodes is not None
        self.nodes = {_BRANCH.sub("", node.name): node for node in nodes or ()}

    def is_intact(self, path: str, op: str) -> bool:
        """Whether the node ran as it was traced, so that it was no part of a fusion."""
        if not self.known:
            return not _USUALLY_FUSED.match(op)
        return path in self.nodes and self.nodes[path].op == op

    def on_cpu(self, path: str) -> bool:
        node = self.nodes.get(path)
        return node is not None and node.device == "CPU" and node.op not in recording.PLUMBING


def fallbacks(placements: Iterable[Placement], layer_names: LayerNames) -> list[Fallback]:
    """The ops that computed floating-point values on the CPU, the most frequent first.

    Integer ops on shapes run there on every GPU, and the check itself sends random ops there.
    """
    found: dict[str, list[str]] = defaultdict(list)
    for placement in placements:
        for path, node in placement.nodes.items():
            counts = node.dtype.startswith(_FLOATS) and not randomness.is_random(node.op)
            if counts and placement.on_cpu(path):
                found[node.op].append((layer_names.of(path) or layer_names.whole()).path)
    ranked = sorted(found.items(), key=lambda item: -len(item[1]))
    return [Fallback(op, len(layers), list(dict.fromkeys(layers))) for op, layers in ranked]
