"""A case as Python source. The checker runs this very text, and so does a reproduction."""

from __future__ import annotations

import zlib

import numpy as np

from tfmetal_compat.parity.spec import FLOATS, Call, Case, Constant, Input, Marker, Named, Output

UPSTREAM = "upstream"
INTEGER_SCALE = 8  # Spreads values that were meant for floats over the integers.


def source(case: Case) -> str:
    """Defines `compute(*inputs) -> {name: tensor}`, given `tf`, `ops`, `dtype` and `on_host`."""
    calls, inputs = case.bound_calls
    held = {kind: [n for n, item in inputs.items() if item.holder == kind] for kind in case.holders}
    refs, variables = held.get("ref", []), held.get("variable", [])
    lines = []
    for name in refs:
        made = f"ops.TemporaryVariable(shape={name}.shape, dtype={name}.dtype, var_name={name!r})"
        rows = f"[[row] for row in range({name}.shape[0])]"  # Apple's plugin has no Assign.
        lines.append(f"{name} = ops.ScatterNdUpdate(ref={made}, indices={rows}, updates={name})")
    steps = [f"y{i} = tf.nest.flatten({_call(case, call, i)})" for i, call in enumerate(calls)]
    last = f"y{len(calls) - 1}"
    watched = [name for name, item in inputs.items() if item.dtype in (None, *FLOATS)]
    if case.gradient:
        lines += ["with tf.GradientTape() as tape:", f"    tape.watch([{', '.join(watched)}])"]
        steps = [f"    {step}" for step in steps]
    lines += steps

    if case.distribution:
        kept = f"[{', '.join(f'y{i}[0]' for i in range(len(calls)))}]"
    else:
        kept = f"{last}[:{case.outputs}]" if case.outputs else last
    lines.append(f'found = {{f"output {{i}}": y for i, y in enumerate({kept}) if tf.is_tensor(y)}}')
    if case.exposed:
        lines += [f'found["step {i}"] = y{i}[0]' for i in range(len(calls) - 1)]
    if case.gradient:
        sources = ", ".join(f'"gradient of {name}": {name}' for name in watched)
        lines += [
            f"dy = tf.cast({UPSTREAM}, {last}[0].dtype)",
            f"for name, slope in tape.gradient({last}[0], {{{sources}}}, dy).items():",
            "    if slope is not None:",
            "        found[name] = tf.convert_to_tensor(slope)",
        ]
    lines += [f"found[{name!r}] = {name}.read_value()" for name in variables]
    if refs:
        lines += ["found = {}", f"with tf.control_dependencies({last}):"]
        end = "    found[{0!r}] = ops.DestroyTemporaryVariable(ref={0}, var_name={0!r})"
        lines += [end.format(name) for name in refs]
    parameters = ", ".join([*inputs, *[UPSTREAM] * case.gradient])
    return "\n    ".join([f"def compute({parameters}):", *lines, "return found"]) + "\n"


def _call(case: Case, call: Call, position: int) -> str:
    def spell(value: object) -> str:
        if isinstance(value, Named):
            is_handle = case.inputs[value.name].holder == "variable" and not case.function
            return value.name + ".handle" * is_handle
        if isinstance(value, Marker):
            return "dtype" if value is Marker.DTYPE else f"y{position - 1}[0]"
        if isinstance(value, Output):
            return f"y{value.call}[{value.index}]"
        if isinstance(value, Constant):
            return f"tf.constant({value.items}, {value.dtype!r}, {value.shape})"
        return f"[{', '.join(map(spell, value))}]" if isinstance(value, list) else repr(value)

    arguments = [f"{name}={spell(value)}" for name, value in call.arguments.items()]
    if case.function:
        return f"{call.op}({', '.join(arguments)}, on_host=on_host)"
    return f"ops.{call.op}({', '.join(arguments)})"


def entropy(case: Case, seed: int) -> list[int]:
    """What seeds the case's inputs. They do not depend on which other cases run."""
    return [seed, zlib.crc32((case.seed_name or case.name).encode())]


def make_inputs(case: Case, dtype: str, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(entropy(case, seed))
    arrays: dict[str, np.ndarray] = {}
    for name, item in case.inputs.items():
        made = item.make(arrays[item.source] if item.source else rng, item.shape, *item.options)
        if is_spread(item, dtype):
            made = made * INTEGER_SCALE
        arrays[name] = narrow(made, item.dtype or dtype)
    return arrays


def is_spread(item: Input, dtype: str) -> bool:
    return item.dtype is None and dtype.startswith("int") and item.make.__name__ != "given"


def narrow(values: np.ndarray, dtype: str) -> np.ndarray:
    import tensorflow as tf

    with np.errstate(all="ignore"):
        values = np.asarray(values)
        if dtype == "float16":  # A GPU may flush subnormal inputs.
            values = np.where(np.abs(values) < 2.0**-14, 0.0, values)
        return values.astype(tf.as_dtype(dtype).as_numpy_dtype)


def upstream(shape: tuple[int, ...]) -> np.ndarray:
    # Sixteenths from -1 to 2, which every dtype holds exactly.
    return np.random.default_rng(0).integers(-16, 32, shape).astype("float32") / np.float32(16)
