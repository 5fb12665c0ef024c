"""Copies of a model's variables. Every run uses these, so the model's own never change."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import tensorflow as tf

from tfmetal_compat.errors import InputError, cause_of
from tfmetal_compat.graph import devices, replay
from tfmetal_compat.graph.programs import Program
from tfmetal_compat.models.interpreter import Data, Interpreter


def to_host(value: tf.Tensor) -> tf.Tensor:
    with tf.device(devices.CPU):
        return tf.identity(value)


class Variables:
    """One copy on `device` of each variable, made at its first use from `source` or the model."""

    def __init__(self, device: str, source: Variables | None = None) -> None:
        self._device, self._source = device, source
        self._slots: dict[int, replay.Slot] = {}

    def captures(self, program: Program) -> list[Data]:
        return self.copies(program.captures)

    def copies(self, tensors: Iterable[tf.Tensor]) -> list[Data]:
        """The same tensors, with a copy in place of each variable's handle."""
        return [self._slot(tensor) or tensor for tensor in tensors]

    def read(self, handles: Iterable[tf.Tensor]) -> list[tf.Tensor]:
        """The values, on the CPU, of the copies of these variables."""
        return [to_host(slot.read()) for slot in map(self._slot, handles) if slot]

    def _slot(self, capture: tf.Tensor) -> replay.Slot | None:
        if id(capture) not in self._slots:
            values = (
                self._source.read([capture]) if self._source else [replay.read_variable(capture)]
            )
            if not values or values[0] is None:
                return None
            value = to_host(values[0])
            with tf.device(self._device):
                self._slots[id(capture)] = replay.Slot(value)
        return self._slots[id(capture)]


def run_on_cpu(
    program: Program, inputs: Sequence[tf.Tensor], variables: Variables
) -> list[tf.Tensor]:
    try:
        return Interpreter(program).run([*inputs, *variables.captures(program)])
    except tf.errors.OpError as error:
        raise InputError(f"The model fails on the CPU: {cause_of(error)}") from None
