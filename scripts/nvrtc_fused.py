"""Runs generated kernels on an NVIDIA GPU, checks them against PyTorch, and times both.

    python scripts/nvrtc_fused.py build/fused.json    # export_fused.py writes that file.

Each side is replayed as a CUDA graph, so Python's overhead counts for neither. PyTorch stands in
for the plugin's ops between our kernels. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path

import cupy
import numpy as np
import torch
from nvrtc_proxy import SOURCES, describe, geometry, load, verdict
from nvrtc_speed import median_times
from torch.nn import functional

_ENTRY_POINT = """
struct Words_{name} {{ uint words[{words}]; }};
extern "C" __global__ void run_{name}({buffers}, const __grid_constant__ Words_{name} sizes) {{
  {name}({names}, sizes.words, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x, 32);
}}"""
Work = Callable[[], object]


class Graph:
    """An exported function. `run` repeats its work on the same buffers."""

    def __init__(
        self, described: dict, sources: dict[str, str], inputs: list[torch.Tensor]
    ) -> None:
        self.variables = dict(zip(described["arguments"], inputs))
        self._sources, self._work = sources, []
        values = {(name, 0): tensor for name, tensor in self.variables.items()}
        for node in described["nodes"]:
            given = [values[name, index] for name, index in node["inputs"]]
            outputs = self._outputs(node, given)
            values.update({(node["name"], index): each for index, each in enumerate(outputs)})
        self.results = [values[name, index] for name, index in described["results"]]
        self.written = {
            node["inputs"][0][0]: values[tuple(node["inputs"][1])]
            for node in described["nodes"]
            if node["op"] == "AssignVariableOp"
        }

    def run(self) -> None:
        for work in self._work:
            work()

    def _outputs(self, node: dict, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        op = node["op"]
        if op == "Const":
            return [
                torch.tensor(node["value"], dtype=getattr(torch, node["dtypes"][0]), device="cuda")
            ]
        if op == "Reshape":
            return [inputs[0].reshape(inputs[1].tolist())]
        if op == "Sum":
            axes = inputs[1].reshape(-1).tolist()
            out = inputs[0].sum(axes, node["keep_dims"])
            self._work.append(lambda: torch.sum(inputs[0], axes, node["keep_dims"], out=out))
            return [out]
        if op == "TfMetalCompatFused":
            return self._fused(node, inputs[:-1])
        assert op in ("Identity", "NoOp") or op.endswith("VariableOp"), op
        return inputs[:1]

    def _fused(self, node: dict, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        plan = iter(node["plan"])
        tensors, sizes, work = (
            [[next(plan) for _ in range(next(plan))] for _ in range(next(plan))] for _ in range(3)
        )
        outputs = [
            torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")
            for shape, dtype in zip(tensors[len(inputs) :], node["dtypes"])
        ]
        words = np.array([*map(math.prod, sizes), *node["constants"]], np.uint32)
        kernel = _compiled(node["kernel"], self._sources[node["kernel"]], len(words))
        limits = geometry()
        threads = max(map(math.prod, work))
        groups = min(max(-(-threads // limits["kThreadsPerGroup"]), 1), limits["kMaxGroups"])
        packed = np.frombuffer(words.tobytes(), [("words", np.uint32, len(words))])
        arguments = (*(np.uint64(each.data_ptr()) for each in [*inputs, *outputs]), packed)

        def launch(held: object = (inputs, outputs)) -> None:
            stream = cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream)
            kernel((groups,), (limits["kThreadsPerGroup"],), arguments, stream=stream)

        self._work.append(launch)
        return outputs


_kernels: dict[str, Callable[..., None]] = {}


def _compiled(name: str, source: str, words: int) -> Callable[..., None]:
    if name not in _kernels:
        declared = re.findall(r"device (.*\*) (\w+) \[\[buffer", source)
        # Metal, too, takes it that no two buffers of a kernel overlap.
        buffers = ", ".join(f"{kind} __restrict__ {each}" for kind, each in declared)
        names = ", ".join(each for _, each in declared)
        entry = _ENTRY_POINT.format(name=name, words=words, buffers=buffers, names=names)
        text = SOURCES["shader_text"]("generated.h") + source + "\n#undef device\n" + entry
        _kernels[name] = load(text).get_function(f"run_{name}")
    return _kernels[name]


def as_cuda_graph(work: Work) -> Work:
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        work()
    return lambda keeps_its_buffers=work: graph.replay()


def layer(exported: dict, name: str, function: Callable[..., torch.Tensor]) -> tuple[Work, Work]:
    described = exported["graphs"][name]
    given = list(described["arguments"].values())
    inputs = [torch.randn(each["shape"], device="cuda") for each in given]
    ours, compiled = Graph(described, exported["sources"], inputs), torch.compile(function)
    weights = sorted(zip(given[2:], inputs[2:]), key=lambda pair: pair[0]["weight"])
    leaves = [each.clone().requires_grad_() for each in (inputs[0], *(w for _, w in weights))]

    def theirs() -> list[torch.Tensor]:
        y = compiled(*leaves)
        return [y.detach(), *torch.autograd.grad(y, leaves, inputs[1])]

    replay = as_cuda_graph(theirs)
    ours.run()
    for got, wanted in zip(ours.results, theirs()):
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-5 * wanted.abs().max().item())
    return as_cuda_graph(ours.run), replay


def adamw(exported: dict) -> tuple[Work, Work]:
    described = exported["graphs"]["adamw"]
    inputs = [
        torch.randn(each["shape"], device="cuda")
        if "value" not in each or each["weight"] is not None
        else torch.full(
            each["shape"], each["value"], dtype=getattr(torch, each["dtype"]), device="cuda"
        )
        for each in described["arguments"].values()
    ]
    ours = Graph(described, exported["sources"], inputs)
    names = {each.get("weight"): name for name, each in described["arguments"].items()}
    names = [names[index] for index in range(len(names) - 1)]
    weights = [ours.variables[name].clone().requires_grad_() for name in names]
    for weight, gradient in zip(weights, inputs):
        weight.grad = gradient
    optimizer = torch.optim.AdamW(weights, 1e-3, weight_decay=1e-2, fused=True, capturable=True)
    ours.run()
    optimizer.step()
    for name, weight in zip(names, weights):
        is_clear = weight.grad.abs() > 1e-3  # The two add epsilon at different places.
        torch.testing.assert_close(ours.written[name][is_clear], weight.detach()[is_clear])
    return as_cuda_graph(ours.run), as_cuda_graph(optimizer.step)


def main(path: str) -> int:
    exported = json.loads(Path(path).read_text())
    print(describe())

    def layer_norm(x: torch.Tensor, scale: torch.Tensor, offset: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], scale, offset, 1e-3)

    met = []
    for label, (ours, theirs), goal in (
        ("AdamW on ResNet50's variables / fused AdamW", adamw(exported), 1.0),
        ("LayerNormalization / torch.compile", layer(exported, "layer_norm", layer_norm), 0.9),
        ("GELU / torch.compile", layer(exported, "gelu", lambda x: functional.gelu(x)), 0.9),
    ):
        our_time, their_time = median_times(ours, theirs)
        label = f"{label} ({our_time:.3f} and {their_time:.3f} ms)"
        met.append(
            verdict(label, their_time / our_time, f"at least {goal}", their_time >= goal * our_time)
        )
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
