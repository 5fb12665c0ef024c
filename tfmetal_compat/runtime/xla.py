"""The marks by which a function or a node asks for XLA."""

from __future__ import annotations

import os
import re

from tensorflow.python.client import pywrap_tf_session

from tfmetal_compat._core.patches import Patches
from tfmetal_compat.graph.functions import FunctionDef, NodeDef

_REQUESTS = ("_XlaMustCompile", "_XlaCompile")
_LOWERED = "_lower_using_switch_merge"
CONTROL_FLOW = {"If", "StatelessIf", "While", "StatelessWhile", "Case", "StatelessCase"}


def must_compile(holder: FunctionDef | NodeDef) -> bool:
    return "_XlaMustCompile" in holder.attr and holder.attr["_XlaMustCompile"].b


def withdraw(holder: FunctionDef | NodeDef) -> bool:
    """Removes a request for XLA, and says whether there was one."""
    attrs = holder.attr
    requests = [name for name in _REQUESTS if name in attrs and attrs[name].b]
    for name in requests:
        del attrs[name]
    if requests and "_noinline" in attrs:
        del attrs["_noinline"]
    return bool(requests)


def lower_control_flow(node: NodeDef) -> bool:
    """Gives a loop or a branch that was traced for XLA the form that it has without."""
    if node.op not in CONTROL_FLOW or _LOWERED in node.attr:
        return False
    node.attr[_LOWERED].b = True
    return True


def is_lowered(node: NodeDef) -> bool:
    return _LOWERED in node.attr and node.attr[_LOWERED].b


def cpu_is_clustered() -> bool:
    """Whether auto-clustering covers the CPU too, where it must stay on."""
    return bool(re.search(r"tf_xla_cpu_global_jit(?!=(false|0))", _flags()))


def forbid_clustering(node: NodeDef) -> None:
    node.attr["_XlaCompile"].b = False


def stop_auto_clustering(patches: Patches) -> None:
    """This flag outranks both TF_XLA_FLAGS and `set_jit`."""
    if cpu_is_clustered():
        return
    given = re.findall(r"--tf_xla_auto_jit=(\S+)", _flags())
    before = given[-1].strip("\"'") if given else "0"
    pywrap_tf_session.TF_SetXlaAutoJitMode("-1")
    patches.on_undo(lambda: pywrap_tf_session.TF_SetXlaAutoJitMode(before))


def _flags() -> str:
    return os.environ.get("TF_XLA_FLAGS", "")
