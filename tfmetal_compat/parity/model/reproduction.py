"""Writes a standalone script that shows a group's fault, with neither the model nor its data."""

from __future__ import annotations

import base64
import contextlib
import io
import keyword
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat._core import comparison
from tfmetal_compat.graph.programs import Node
from tfmetal_compat.models import references
from tfmetal_compat.models.interpreter import CALLS, Interpreter
from tfmetal_compat.models.tracing import tensors_of
from tfmetal_compat.parity.model.findings import Evidence
from tfmetal_compat.parity.model.groups import Group, Stored
from tfmetal_compat.parity.model.judging import Comparer, Judgement

_LITERAL_SIZE = 16
_EMBEDDED_BYTES = 2**20

_HEAD = '''\
"""Shows that the GPU goes wrong in {ops}."""

{imports}import numpy as np
import tensorflow as tf
{fixes}
LAYER = {layer}
assert tf.config.list_physical_devices("GPU"), "TensorFlow sees no GPU"
'''
_BODY = """\
inputs = [
{inputs}]


def compute({parameters}):
{lines}


def run(device):
    with tf.device(device):
        function, arguments = {function}, [{arguments}]
        for _ in range(12):  # Some faults appear only after a few calls.
            results = function(*arguments)
    return [np.asarray(result, "float64") for result in results]


"""
_AGAINST_CPU = """\
for gpu, cpu in zip(run("GPU"), run("CPU")):
    size = np.abs(cpu[np.isfinite(cpu)]).mean() if np.isfinite(cpu).any() else 0
    np.testing.assert_allclose(gpu, cpu, {tolerance:g}, {tolerance:g} * size, err_msg=LAYER)
"""
_AGAINST_VALUE = """\
# The CPU has no kernel for this, so the right value was computed in float64 by other ops.
gpu = run("GPU")[{output}][{index}]
np.testing.assert_allclose(gpu, float("{right}"), rtol=0, atol={allowed:g}, err_msg=LAYER)
"""
_RECURRENT = """\
layer = tf.keras.layers.{layer}(16, return_sequences=True)
x = tf.constant(np.random.default_rng(0).normal(size=(4, 8, 16)), "float32")


def run(device):
    with tf.device(device), tf.GradientTape() as tape:
        y = layer(x)
    return [y, *tape.gradient(y, layer.weights)]


for gpu, cpu in zip(run("GPU"), run("CPU")):
    np.testing.assert_allclose(gpu, cpu, rtol=1e-4, atol=1e-5, err_msg=LAYER)
"""


def script(evidence: Evidence, comparer: Comparer, with_fixes: bool) -> str:
    group, verdict = evidence.group, evidence.verdict

    def head(ops: str, imports: str = "") -> str:
        fixes = "\nimport tfmetal_compat\n" * with_fixes
        return _HEAD.format(ops=ops, imports=imports, fixes=fixes, layer=ascii(group.label.path))

    last = group.members[-1][0]
    if last.type in CALLS:
        family = group.program.body(last.values["f"]).attr("api_implements").partition("_")[0]
        known = family in ("lstm", "gru")
        return head(family.upper()) + _RECURRENT.format(layer=family.upper()) if known else ""
    arrays = [tensor.numpy() for tensor in group.tensors]
    sources, stand_ins = zip(*map(_stand_in, arrays, range(len(arrays)))) if arrays else ((), ())
    imports = ""
    if verdict.status in ("mismatch", "error"):
        trial = _trial(group.with_tensors(tensors_of(stand_ins)), comparer)
        if trial and trial.status == verdict.status:
            verdict = trial
        elif sum(np.asarray(array).nbytes for array in arrays) <= _EMBEDDED_BYTES:
            sources, imports = tuple(map(_embedded, arrays)), "import base64\nimport io\n\n"
    body = _body(group, sources) + _assertion(group, verdict)
    return head(" + ".join(group.ops), imports) + body + 'print("The GPU is right.")\n'


def _trial(group: Group, comparer: Comparer) -> Judgement | None:
    with contextlib.suppress(tf.errors.OpError):
        return comparer.decide(group, group.interpret(Interpreter(group.program)))
    return None


def _stand_in(value: Any, seed: int) -> tuple[str, Any]:
    """Code for an array like this one, and what that code makes."""
    array = np.asarray(value)
    if array.size <= _LITERAL_SIZE:
        return _literal(array), array
    numbers = array.astype("float64") if array.dtype.kind != "c" else array.real
    finite = numbers[np.isfinite(numbers)]
    low, high = (float(f"{end:.3g}") for end in (finite.min(initial=0), finite.max(initial=0)))
    method, ends = "uniform", (low, high)
    if array.dtype.kind in "iub":
        method, ends = "integers", (int(array.min()), int(array.max()) + 1)
    made = getattr(np.random.default_rng(seed), method)(*ends, array.shape).astype(array.dtype)
    code = f"np.random.default_rng({seed}).{method}({ends[0]}, {ends[1]}, {array.shape})"
    return f"{code}.astype({_dtype(array)})", made


def _literal(array: np.ndarray) -> str:
    values = array.astype("float64") if array.dtype.kind not in "iubc" else array
    text = repr(values.ravel().tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
    return f"np.array({text}, {_dtype(array)}).reshape({array.shape})"


def _embedded(value: Any) -> str:
    array, stream = np.asarray(value), io.BytesIO()
    if array.size <= _LITERAL_SIZE:
        return _literal(array)
    np.savez_compressed(stream, a=array.astype("float32") if array.dtype.kind == "V" else array)
    data = base64.b64encode(stream.getvalue()).decode()
    return f'np.load(io.BytesIO(base64.b64decode("{data}")))["a"].astype({_dtype(array)})'


def _dtype(array: np.ndarray) -> str:
    return "tf.bfloat16.as_numpy_dtype" if array.dtype.name == "bfloat16" else f'"{array.dtype}"'


def _body(group: Group, sources: Any) -> str:
    stored = [isinstance(argument, Stored) for argument in group.arguments]

    def spell(source: Any) -> str:
        if isinstance(source, int):
            return f"a{source}" + ".handle" * stored[source]
        several = len(group.members[source[0]][0].outputs) > 1
        return f"n{source[0]}" + f"[{source[1]}]" * several

    lines = [
        f"n{index} = {_call(node, [spell(source) for source in inputs])}"
        for index, (node, inputs) in enumerate(group.members)
    ]
    results = [spell((len(lines) - 1, output)) for output in group.results]
    results += [f"a{index}.read_value()" for index, variable in enumerate(stored) if variable]
    makers = ("tf.Variable" if variable else "tf.constant" for variable in stored)
    return _BODY.format(
        inputs="".join(f"    {source},\n" for source in sources),
        parameters=", ".join(f"a{index}" for index in range(len(stored))),
        lines="\n".join(f"    {line}" for line in [*lines, f"return [{', '.join(results)}]"]),
        function="compute" if group.eager else "tf.function(compute, autograph=False)",
        arguments=", ".join(f"{maker}(inputs[{index}])" for index, maker in enumerate(makers)),
    )


def _call(node: Node, inputs: list[str]) -> str:
    if node.type == "Const":
        return f"tf.constant({_literal(tf.make_ndarray(node.values['value']))})"
    given: dict[str, list[str]] = {}
    for slot, text in zip(node.input_slots(), inputs):
        given.setdefault(slot.argument, []).append(text)
    arguments = {}
    for argument in node.signature.input_arg:
        text = ", ".join(given.get(argument.name, []))
        is_list = argument.number_attr or argument.type_list_attr
        arguments[argument.name] = f"[{text}]" if is_list else text
    arguments.update({name: _attribute(value) for name, value in node.attrs().items()})
    pairs = (f"{name}{'_' * keyword.iskeyword(name)}={text}" for name, text in arguments.items())
    call = f"tf.raw_ops.{node.type}({', '.join(pairs)})"
    only_list = len(node.outputs) == 1 and node.signature.output_arg[0].number_attr
    return f"{call}[0]" if only_list else call


def _attribute(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, tf.TensorShape):
        return ascii(None if value.rank is None else value.as_list())
    return f"tf.{value.name}" if isinstance(value, tf.DType) else ascii(value)


def _assertion(group: Group, verdict: Judgement) -> str:
    worst = verdict.comparison.worst
    if not any(references.find(node) for node, _ in group.members):
        sizes = [comparison.FORMATS.get(tensor.dtype.name) for tensor in group.tensors]
        epsilon = max((number.epsilon for number in sizes if number), default=0)
        return _AGAINST_CPU.format(tolerance=max(1e-4, 4 * epsilon))
    if worst is None:
        return 'run("GPU")\n'
    output = worst.output.rpartition(" ")[2]
    return _AGAINST_VALUE.format(
        output=output, index=worst.index, right=worst.reference, allowed=worst.allowed
    )
