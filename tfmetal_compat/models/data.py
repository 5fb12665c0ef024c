"""Fits a user's data to a model's inputs and outputs, or makes data from its signature."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat.errors import InputError, unknown_name
from tfmetal_compat.models import adapters, losses
from tfmetal_compat.models.adapters import Input
from tfmetal_compat.models.arrays import Packed
from tfmetal_compat.models.source import Arrays, Source

UNKNOWN_SIZE = 32  # For an axis that neither the model nor the user gives.
BATCHES = 8  # Held in memory. Predictions use all of them, and each training step one.
_BATCH_VALUES = 2**15  # The default batch holds about this many, in 2 to 32 samples.
# The usual names of the data and its labels in one .npz file.
_PAIRS = [("x", "y"), ("x_test", "y_test"), ("x_train", "y_train"), ("inputs", "targets")]
_PAIRS += [("data", "labels"), ("images", "labels"), ("features", "labels"), ("arr_0", "arr_1")]
_WORDS = np.array([b"the", b"a", b"of", b"and", b"one", b"two"], dtype=object)


@dataclass
class Data:
    """Sampled rows for each input and, if the user gave them, for each output."""

    structure: Any  # Of Input, each with the shape and the dtype of one batch.
    arrays: list[np.ndarray]
    made: bool
    labels: Any = None  # As the user gave them.
    rows: np.ndarray | None = (
        None  # Which of the user's rows were taken; None for a single, unbatched one.
    )
    total: int = 1
    untyped: tuple[int, ...] = ()  # The inputs whose dtype the model does not record.
    guessed: bool = False  # Whether UNKNOWN_SIZE stands for an axis.

    @property
    def shape_hint(self) -> str:
        """What to add to the message of a model that fails on this data."""
        hint = f" Open axes were given the size {UNKNOWN_SIZE}; --input-shape sets another."
        return hint if self.guessed else ""

    @property
    def inputs(self) -> list[Input]:
        return list(tf.nest.flatten(self.structure))

    @property
    def batch_size(self) -> int:
        return int(self.inputs[0].shape[0])  # type: ignore[index,arg-type]

    @property
    def batches(self) -> int:
        return max(len(self.arrays[0]) // self.batch_size, 1)

    def batch(
        self, arrays: Sequence[np.ndarray], index: int, size: int | None = None
    ) -> list[np.ndarray]:
        rows = np.arange(size or self.batch_size) + index * self.batch_size
        return [np.take(array, rows, axis=0, mode="wrap") for array in arrays]

    def retyped(self) -> Data:
        """With integers for floats and floats for integers, wherever the dtype is a guess."""
        arrays = list(self.arrays)
        for index in self.untyped:
            if arrays[index].dtype.kind == "i":
                arrays[index] = arrays[index].astype("float32")
            elif self.made:
                arrays[index] = np.abs(arrays[index]).astype("int32")
        return replace(
            self, arrays=arrays, structure=_batched(self.structure, arrays, self.batch_size)
        )

    def describe(self) -> str:
        shapes = ", ".join(f"{item.name} {item.shape} {item.dtype.name}" for item in self.inputs)
        taken = f"{len(self.arrays[0]):,} of the {self.total:,} samples given"
        return f"{'made from the signature' if self.made else taken}; a batch is {shapes}"


def prepare(subject: adapters.LoadedModel, source: Source) -> Data:
    x, y = source.opened(source.x), source.opened(source.y)
    if isinstance(x, tf.data.Dataset):
        first = next(iter(x))
        x, y = first[:2] if isinstance(first, tuple) and len(first) > 1 else (first, y)
    structure = _with_shapes(subject.inputs, source.input_shape)
    if x is None:
        if structure is None:
            raise InputError(
                f"{subject.name} does not record its inputs' shapes. Give data or --input-shape."
            )
        return _made(structure, source, subject.notes)
    x, y = _split_labels(x, y, structure)
    if structure is None:
        structure = _inputs_like(x)
    inputs = tf.nest.flatten(structure)
    names = list(structure) if _is_flat_dict(structure) else [item.name for item in inputs]
    found = _match(x, sorted(names) if _is_flat_dict(structure) else names, "input")
    shapes = [_fitted_shape(array, item) for array, item in zip(found, inputs)]
    single = [_is_single(array, shape) for array, shape in zip(found, shapes)]
    totals = {1 if alone else array.shape[0] for array, alone in zip(found, single)}
    if len(totals) > 1 or 0 in totals:
        raise InputError(f"The inputs must have one number of samples above 0: {sorted(totals)}.")
    total = totals.pop()
    size = _batch_size(inputs, shapes, source.batch_size, total)
    count = min(total, size * BATCHES)
    packed = any(isinstance(array, Packed) for array in tf.nest.flatten([found, y]))
    rows = np.arange(count) if packed else _spread(total, count, source.seed)
    arrays = [
        _converted(_take(array, None if alone else rows).reshape(count, *shape), item)
        for array, alone, shape, item in zip(found, single, shapes, inputs)
    ]
    batched, taken = _batched(structure, arrays, size), None if all(single) else rows
    return Data(batched, arrays, False, y, taken, total, _untyped(inputs))


def targets(data: Data, outputs: Sequence[losses.Output], seed: int) -> list[np.ndarray]:
    """Rows of targets for each output: the user's labels, or made to suit the loss."""
    count, rng = len(data.arrays[0]), np.random.default_rng([seed, 1])
    given: list[Any] = [None] * len(outputs)
    if data.labels is not None:
        wanted = [i for i, output in enumerate(outputs) if output.loss] or range(len(outputs))
        found = _match(data.labels, [outputs[i].name for i in wanted], "output")
        for index, array in zip(wanted, found):
            given[index] = _labels(array, outputs[index], data)
    return [
        losses.make_target(output, (count, *output.spec.shape[1:]), rng) if array is None else array
        for output, array in zip(outputs, given)
    ]


def outputs(data: Data, described: Sequence[losses.Output], given: Arrays) -> list[np.ndarray]:
    """The sampled rows of outputs that the user saved for the same data."""
    arrays = _match(given, [output.name for output in described], "output")
    for array in arrays:
        if data.rows is not None and tuple(array.shape[:1]) != (data.total,):
            raise InputError(f"There are {data.total} samples, but the outputs are {array.shape}.")
    arrays = [array.leading(None) if isinstance(array, Packed) else array for array in arrays]
    return [_take(array, data.rows) for array in arrays]


def _labels(array: Any, output: losses.Output, data: Data) -> np.ndarray:
    sample = tuple(output.spec.shape[1:])
    if data.rows is not None and tuple(array.shape[:1]) != (data.total,):
        raise InputError(
            f"There are {data.total} samples, but the labels have shape {array.shape}."
        )
    rows = _converted(_take(array, data.rows), Input(output.name, None, tf.float32))
    rows = rows.reshape(len(data.arrays[0]), *rows.shape[data.rows is not None :])
    own_loss = output.loss and not output.loss.__module__.startswith(("keras", "tf_keras"))
    forms = [sample[:-1]] if output.takes_ids else [sample] + [sample[:-1]] * (not output.loss)
    for form in forms:
        if _squeezed(rows.shape[1:]) == _squeezed(form):
            if form != sample and not 0 <= rows.min() <= rows.max() < sample[-1]:
                raise InputError(
                    f"The labels of {output.name!r} run from {rows.min():g} to {rows.max():g}, "
                    f"but it has {sample[-1]} classes."
                )
            rows = rows.reshape(-1, *form)
            as_given = form == sample or output.takes_ids
            return rows if as_given else losses.one_hot(rows, sample[-1])
    if own_loss or output.takes_sequences:
        return rows
    raise InputError(
        f"The labels have shape {array.shape}, but {output.name!r} needs {(None, *forms[0])}."
    )


def _with_shapes(structure: Any, given: Any) -> Any:
    """Applies `input_shape`: one shape without the batch axis, a list or a dict of them."""
    if given is None:
        return structure
    if not isinstance(given, Mapping) and all(isinstance(n, (int, np.integer)) for n in given):
        given = [given]
    if structure is None:
        if isinstance(given, Mapping):
            return adapters.from_shapes({name: (None, *shape) for name, shape in given.items()})
        shapes = [(None, *shape) for shape in given]
        return adapters.from_shapes(shapes[0] if len(shapes) == 1 else shapes)
    inputs = tf.nest.flatten(structure)
    names = sorted(structure) if _is_flat_dict(structure) else [item.name for item in inputs]
    if not isinstance(given, Mapping) and len(given) == 1:  # It serves each input that needs one.
        is_open = [item.shape is None or None in item.shape[1:] for item in inputs]
        given = {name: given[0] for name, opened in zip(names, is_open) if opened} or given
    if not isinstance(given, Mapping) and len(given) != len(inputs):
        raise InputError(f"{len(given)} input shapes were given for the inputs {names}.")
    for name, shape in given.items() if isinstance(given, Mapping) else zip(names, given):
        if name not in names:
            raise unknown_name("input", name, names)
        item = inputs[names.index(name)]
        if min(shape, default=1) < 1 or (item.dtype and not _fits(tuple(shape), item)):
            raise InputError(
                f"The shape {tuple(shape)} does not fit the input {name!r}, which is {item.shape}. "
                "Leave out the batch axis."
            )
        inputs[names.index(name)] = replace(item, shape=((item.shape or (None,))[0], *shape))
    return tf.nest.pack_sequence_as(structure, inputs)


def _made(structure: Any, source: Source, notes: list[str]) -> Data:
    inputs, shapes = tf.nest.flatten(structure), []
    for item in inputs:
        if not item.shape:
            raise InputError(f"The input {item.name!r} has no known shape. Give --input-shape.")
        shapes.append(tuple(UNKNOWN_SIZE if size is None else size for size in item.shape[1:]))
        if None in item.shape[1:]:
            notes.append(f"{item.name!r} is taken as {shapes[-1]}; --input-shape sets other sizes.")
    size = _batch_size(inputs, shapes, source.batch_size, math.inf)
    rng, arrays = np.random.default_rng(source.seed), []
    for item, shape in zip(inputs, shapes):
        dtype, rows = item.dtype or tf.float32, (size * BATCHES, *shape)
        if dtype == tf.string:
            arrays.append(rng.choice(_WORDS, rows))
        elif dtype.is_floating or dtype.is_complex:
            arrays.append(rng.standard_normal(rows, "float32").astype(dtype.as_numpy_dtype))
        else:
            end = {tf.uint8: 256, tf.bool: 2}.get(dtype, 10)
            arrays.append(rng.integers(end, size=rows).astype(dtype.as_numpy_dtype))
    guessed = any(None in item.shape[1:] for item in inputs)
    batched = _batched(structure, arrays, size)
    return Data(batched, arrays, made=True, untyped=_untyped(inputs), guessed=guessed)


def _batched(structure: Any, arrays: list[np.ndarray], size: int) -> Any:
    pairs = zip(tf.nest.flatten(structure), arrays)
    inputs = [Input(item.name, (size, *array.shape[1:]), _dtype(array)) for item, array in pairs]
    return tf.nest.pack_sequence_as(structure, inputs)


def _untyped(inputs: list[Input]) -> tuple[int, ...]:
    return tuple(index for index, item in enumerate(inputs) if item.dtype is None)


def _batch_size(inputs: list[Input], shapes: list[Any], asked: int | None, total: float) -> int:
    fixed = next((item.shape[0] for item in inputs if item.shape and item.shape[0]), None)
    if fixed and asked and asked != fixed:
        raise InputError(f"The model takes batches of {fixed} only, not of {asked}.")
    usual = min(max(_BATCH_VALUES // max(sum(map(math.prod, shapes)), 1), 2), 32)
    return int(fixed or asked or min(usual, total))


def _spread(total: int, count: int, seed: int) -> np.ndarray:
    """Rows from all over the data, which is often sorted by class."""
    rng = np.random.default_rng(seed)
    return np.arange(total) if total == count else rng.choice(total, count, replace=False)


def _split_labels(x: Any, y: Any, structure: Any) -> tuple[Any, Any]:
    """Finds the labels in an archive that holds both."""
    if not isinstance(x, Mapping):
        return x, y
    inputs = tf.nest.flatten(structure) if structure is not None else []
    names = list(structure) if _is_flat_dict(structure) else [item.name for item in inputs]
    if names and set(names) <= set(x):
        rest = {key: value for key, value in x.items() if key not in names}
        usual = next((rest[label] for _, label in _PAIRS if label in rest), rest or None)
        return {name: x[name] for name in names}, usual if y is None else y
    spelt = {key.lower(): key for key in x}
    for data, labels in _PAIRS if len(inputs) <= 1 else ():
        if data in spelt:
            return x[spelt[data]], x.get(spelt.get(labels)) if y is None else y
    return (next(iter(x.values())) if len(x) == 1 and structure is None else x), y


def _inputs_like(x: Any, name: str = "input") -> Any:
    if isinstance(x, Mapping):
        return {key: _inputs_like(value, key) for key, value in x.items()}
    if isinstance(x, (list, tuple)) and x and all(hasattr(item, "shape") for item in x):
        return [_inputs_like(item, f"{name}_{index}") for index, item in enumerate(x)]
    return Input(name, None, None)


def _match(given: Any, names: list[str], kind: str) -> list[Any]:
    """One array for each name: by name if the names are there, else in order."""
    if isinstance(given, Mapping):
        if set(names) <= set(given):
            given = [given[name] for name in names]
        elif len(given) == len(names) == 1 or all(key.startswith("arr_") for key in given):
            given = list(given.values())
        else:
            raise InputError(f"The arrays are named {list(given)}, but the {kind}s are {names}.")
    elif not isinstance(given, (list, tuple)) or (
        len(names) == 1 and not (len(given) == 1 and hasattr(given[0], "shape"))
    ):
        given = [given]
    if len(given) != len(names):
        raise InputError(f"{len(given)} arrays were given for the {len(names)} {kind}s {names}.")
    try:
        return [a if isinstance(a, (np.ndarray, Packed)) else np.asarray(a) for a in given]
    except (ValueError, TypeError) as error:
        raise InputError(f"The data for the {kind}s {names} is no array: {error}") from None


def _fitted_shape(array: Any, item: Input) -> tuple[int, ...]:
    """The shape of one sample, allowing for a missing batch axis or a missing last axis of 1."""
    shape = tuple(array.shape)
    candidates = [shape[1:], shape, (*shape[1:], 1), (*shape, 1)] if shape else [(), (1,)]
    fitting = next((candidate for candidate in candidates if _fits(candidate, item)), None)
    if fitting is None and item.dtype is None and shape:
        return shape[1:]  # A subclassed model may take other shapes than it was built with.
    if fitting is None:
        raise InputError(f"The data has shape {shape}, but {item.name!r} needs {item.shape}.")
    return fitting


def _fits(sample: tuple[int, ...], item: Input) -> bool:
    if item.shape is None:
        return True
    wanted = item.shape[1:]
    return len(sample) == len(wanted) and all(w in (None, s) for s, w in zip(sample, wanted))


def _is_single(array: Any, sample: tuple[int, ...]) -> bool:
    shape = tuple(array.shape)
    return not shape or sample not in (shape[1:], (*shape[1:], 1))


def _take(array: Any, rows: np.ndarray | None) -> np.ndarray:
    if isinstance(array, Packed):
        array = array.leading(None if rows is None else len(rows))
    return np.array(array if rows is None else array[rows], order="C")


def _converted(array: Any, item: Input) -> np.ndarray:
    is_text = array.dtype.kind in "USO"
    dtype = item.dtype or (tf.string if is_text else tf.float32)
    if item.dtype is None and array.dtype.kind in "bc":
        dtype = tf.bool if array.dtype.kind == "b" else tf.complex64
    if item.dtype is None and array.dtype.kind == "i":
        dtype = tf.int32
    unsuited = array.dtype.kind in "VMm" or (array.dtype.kind == "c" and not dtype.is_complex)
    if is_text != (dtype == tf.string) or (unsuited and array.dtype.name != "bfloat16"):
        raise InputError(f"The data for {item.name!r} is {array.dtype}, but it needs {dtype.name}.")
    with np.errstate(all="ignore"):
        return array.astype(dtype.as_numpy_dtype)


def _dtype(array: Any) -> tf.DType:
    return tf.string if array.dtype.kind == "O" else tf.as_dtype(array.dtype)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _is_flat_dict(structure: Any) -> bool:
    return isinstance(structure, Mapping) and all(isinstance(v, Input) for v in structure.values())
