"""Sums up where a script's ops ran, and why some ran on the CPU. Runs in the script's process."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import TypedDict

from tfmetal_compat.fixes import shim
from tfmetal_compat.graph import devices, recording
from tfmetal_compat.runtime import rule_book

_INPUT_PIPELINE = re.compile("Dataset|Iterator|Optional")
_FILES = re.compile("^(Save|Restore|Merge)V2|ShardedFilename|Summary|(Read|Write)File")
_TEXT = re.compile("String|Regex")
_SIZES = ("int32", "int64", "bool")


class Placement(TypedDict):
    simulated: bool
    enabled: bool
    gpu: dict[str, int]  # By op.
    cpu: dict[str, dict[str, int]]  # By reason and op.
    fixes: dict[str, dict[str, object]]
    declined: list[str]


def summarize(nodes: Iterable[recording.Node]) -> Placement:
    """Counts nodes: an op in a function counts once, however often the function ran."""
    status = shim.status()
    kernels = recording.registered_kernels("GPU")
    everywhere = recording.registered_kernels("DEFAULT")
    has_gpu = devices.has_gpu()
    gpu: Counter[str] = Counter()
    cpu: dict[str, Counter[str]] = {}
    for node in nodes:
        if node.op in recording.PLUMBING or _is_host_work(node):
            continue
        name = f"{node.op}({'+'.join(node.fused_ops)})" if node.fused_ops else node.op
        if node.device == "GPU":
            gpu[name] += 1
        else:
            reason = _reason(node, [kernels, everywhere]) if has_gpu else "no GPU was visible"
            cpu.setdefault(reason, Counter())[name] += 1
    return {
        "simulated": status["simulated"],
        "gpu": dict(gpu.most_common()),
        "cpu": {reason: dict(ops.most_common()) for reason, ops in sorted(cpu.items())},
        "enabled": status["enabled"],
        "fixes": {
            name: {"fired": rule_book.fired[name], **fix}
            for name, fix in status["fixes"].items()
            if fix["active"] or rule_book.fired[name]
        },
        "declined": [f"{fix} left {op} alone: {why}" for fix, op, why in rule_book.declined],
    }


def _is_host_work(node: recording.Node) -> bool:
    """Datasets, saving and text belong on the CPU, and would drown the ops that matter."""
    is_text = node.dtype == "string" or _TEXT.search(node.op)
    return bool(is_text or _INPUT_PIPELINE.search(node.op) or _FILES.search(node.op))


def _reason(node: recording.Node, registries: list[dict[str, frozenset[str] | None]]) -> str:
    dtypes = [registry[node.op] for registry in registries if node.op in registry]
    if not any(allowed is None or node.dtype in allowed for allowed in dtypes):
        if dtypes and node.dtype:
            return f"the GPU has no {node.dtype} kernel"
        return "the GPU has no kernel"
    if node.dtype in _SIZES:
        return "small integer work, which TensorFlow keeps on the host"
    return "placed there by the script, a dataset or a fix"
