"""Runs the old model on sample data: as the faulty GPU would, and as any other device does."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfmetal_compat.errors import InputError, cause_of
from tfmetal_compat.graph import devices
from tfmetal_compat.graph.programs import Node, Program, Traced
from tfmetal_compat.install import keras_modules
from tfmetal_compat.install.keras_modules import Layer
from tfmetal_compat.migration.faults import FaultyGpu
from tfmetal_compat.models import data as datasets
from tfmetal_compat.models import losses, tracing
from tfmetal_compat.models.adapters import LoadedModel
from tfmetal_compat.models.interpreter import Interpreter
from tfmetal_compat.models.source import Arrays, Source
from tfmetal_compat.models.variables import Variables

Outputs = list[np.ndarray]  # All rows of each output.


class Evaluation:
    def __init__(self, subject: LoadedModel, source: Source, only_recurrent: bool) -> None:
        self._subject, self._traces = subject, tracing.Traces(subject, source)
        self.data, self._program = self._traces.data, self._traces.predict
        # A saved graph comes from a Mac, whatever build of TensorFlow reads it.
        self.reset_first = False if subject.model is None else None
        self._gpu = FaultyGpu(self._program, self.reset_first, only_recurrent)
        self._variables = Variables(devices.CPU)
        self._variables.captures(self._program)  # Before any layer is rewritten.
        self.has_labels = self.data.labels is not None
        if self.data.made:
            self._pad()

    @property
    def lost(self) -> list[str]:
        return [path for path, _ in self._program.walk() if path in self._gpu.lost]

    @property
    def recurrent(self) -> dict[str, Node]:
        """The fused recurrent ops that `on_faulty_gpu` met, by path."""
        return self._gpu.recurrent

    @property
    def has_16_bits(self) -> bool:
        dtypes = (slot.dtype for _, node in self._program.walk() for slot in node.output_slots())
        return any(dtype in (tf.float16, tf.bfloat16) for dtype in dtypes)

    def had_padding(self, path: str) -> bool:
        return path in self._gpu.padded

    def on_faulty_gpu(self) -> Outputs:
        return self._run(self._gpu, self._program, self._variables)

    def on_sound_device(self) -> Outputs:
        return self._run(Interpreter(self._program), self._program, self._variables)

    def of_another(self, other: LoadedModel) -> Outputs:
        """What another model with the same inputs computes on any device."""
        structure = self.data.structure if other.model is not None else other.inputs

        def call(*tensors: tf.Tensor) -> object:
            return other.call(tf.nest.pack_sequence_as(structure, tensors), False)

        program = Traced(tracing.trace(call, tracing.specs_of(self.data.inputs)))
        return self._run(Interpreter(program), program, Variables(devices.CPU))

    def loss(self, outputs: Outputs) -> float:
        targets = [rows[: len(outputs[0])] for rows in self._traces.target_rows]
        return float(losses.total(self._traces.outputs, targets, tracing.tensors_of(outputs)))

    def rows_of(self, given: Arrays) -> Outputs:
        """The rows of the user's own outputs that belong to the sampled data."""
        count = self.data.batches * self.data.batch_size
        return [rows[:count] for rows in datasets.outputs(self.data, self._traces.outputs, given)]

    def name_at(self, path: str) -> str:
        name = self._subject.layer_names.of(path)
        return name.path if name else path

    def layers_at(self, path: str) -> tuple[Layer, ...]:
        """The layers that made this op, from the model inwards."""
        return (self._subject.model, *self._subject.layer_names.marked(path))

    def keeps_an_activation(self, layer: Layer) -> bool:
        kept = (p for p, node in self._program.walk() if node.type in ("Relu", "Relu6"))
        return any(self.layers_at(path)[-1] is layer for path in kept if path not in self._gpu.lost)

    def inside_custom_code(self) -> str:
        """The faulty layers that a subclassed model or layer creates."""
        paths = [*self.lost, *self.recurrent]
        custom = (path for path in paths if any(map(_is_custom, self.layers_at(path)[:-1])))
        return ", ".join(dict.fromkeys(map(self.name_at, custom)))

    def _pad(self) -> None:
        """Made data gets padding of varied lengths at its end, so that masks show."""
        layers = self._subject.model._flatten_layers() if self._subject.model else ()
        value = next((layer.mask_value for layer in layers if hasattr(layer, "mask_value")), 0)
        for array in self.data.arrays:
            if array.ndim > 1 and array.dtype.kind in "fiu":
                for number, row in enumerate(array[1::2]):
                    row[1 + number % len(row) :] = value

    def _run(self, interpreter: Interpreter, program: Program, variables: Variables) -> Outputs:
        batches = []
        for batch in range(self.data.batches):
            # A stateful layer must start each batch, and each run, from the saved state.
            state = Variables(devices.CPU, source=variables).captures(program)
            try:
                batches.append(interpreter.run([*self._traces.inputs(batch), *state]))
            except tf.errors.OpError as error:
                hint = self.data.shape_hint
                raise InputError(f"The model fails on this data: {cause_of(error)}{hint}") from None
        return [
            np.concatenate([np.atleast_1d(each) for each in output]) for output in zip(*batches)
        ]


def error_between(found: Sequence[np.ndarray], right: Sequence[np.ndarray]) -> float:
    """The largest error, as a share of the largest value. NaN where nothing can be compared."""
    errors = [math.inf] if len(found) != len(right) else []
    for got, wanted in zip(found, right):
        if got.size != wanted.size or got.dtype.kind in "OSU":
            errors.append(0 if np.array_equal(got, wanted) else math.inf)
            continue
        got, wanted = (array.astype(float).ravel() for array in (got, wanted))
        with np.errstate(all="ignore"), contextlib.suppress(ValueError):  # An empty output.
            errors.append(np.abs(got - wanted).max() / (np.abs(wanted).max() or 1))
    return float(np.max(errors, initial=0))


def _is_custom(layer: Layer) -> bool:
    return type(layer).__module__.partition(".")[0] not in keras_modules.NAMES
