"""Makes stock recurrent layers run through the padding, as the plugin's kernel does.

A layer that reads backwards still starts at its last real step, since Keras reverses only the
real steps. It then goes on through the padding, forwards.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Collection
from types import ModuleType
from typing import TypeVar

import numpy as np
import tensorflow as tf

from tfmetal_compat.install import keras_modules
from tfmetal_compat.install.keras_modules import Layer
from tfmetal_compat.migration.trainer import Masked

Structure = TypeVar("Structure")


def ignore(model: Layer, chosen: Collection[Layer], masked: Masked, keras: ModuleType) -> Layer:
    """The model, or a copy of it, in which the `chosen` layers ignore their masks."""
    everything = list(model._flatten_layers())
    if all(_is_content_without_mask(layer, chosen, keras) for layer in everything):
        for layer in everything:
            if getattr(layer, "mask_zero", False):
                layer.mask_zero = layer.supports_masking = False
        return model
    return _rebuilt(model, chosen, masked, keras)


def _is_content_without_mask(layer: Layer, chosen: Collection[Layer], keras: ModuleType) -> bool:
    if isinstance(layer, (keras.Model, keras.layers.TimeDistributed)):
        return True
    if layer in chosen:
        return not any(getattr(part, "go_backwards", False) for part in layer._flatten_layers())
    reads_mask = any("mask" in name for name in inspect.signature(layer.call).parameters)
    is_stock = keras_modules.is_built_in(layer)
    return is_stock and not reads_mask and not isinstance(layer, keras.layers.Masking)


def _rebuilt(model: Layer, chosen: Collection[Layer], masked: Masked, keras: ModuleType) -> Layer:
    def replacement(layer: Layer) -> Layer:
        if layer in chosen:
            return _Builder(keras, layer.name).model(layer, *masked[layer])
        holds_one = any(part in chosen for part in layer._flatten_layers())
        return _rebuilt(layer, chosen, masked, keras) if holds_one else layer

    def call(layer: Layer, *args: object, **named: object) -> object:
        if isinstance(layer, keras.Model) and (states := named.pop("initial_state", None)):
            return layer([*args, *tf.nest.flatten(states)])
        return layer(*args, **named)

    if not keras_modules.is_keras3(keras) and not isinstance(model, keras.Sequential):
        return _called_again(model, functools.cache(replacement), keras)
    can_call = "call_function" in inspect.signature(keras.models.clone_model).parameters
    options = (
        {"call_function": call} if can_call and not isinstance(model, keras.Sequential) else {}
    )
    return keras.models.clone_model(model, clone_function=replacement, **options)


def _called_again(model: Layer, replacement: Callable[[Layer], Layer], keras: ModuleType) -> Layer:
    """Keras 2's `clone_model` never ends once a nested model takes the place of a layer."""
    made: dict[int, tf.Tensor] = {}

    def renewed(structure: Structure) -> Structure:
        return tf.nest.map_structure(lambda item: made.get(id(item), item), structure)

    for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True):
        for node in (node for node in nodes if not node.is_input):
            outputs = replacement(node.layer)(*renewed(node.call_args), **renewed(node.call_kwargs))
            made.update(zip(map(id, tf.nest.flatten(node.outputs)), tf.nest.flatten(outputs)))
    return keras.Model(model._nested_inputs, renewed(model._nested_outputs), name=model.name)


class _Builder:
    """Builds a nested model of stock layers that stands in for one layer."""

    def __init__(self, keras: ModuleType, name: str) -> None:
        self._keras, self._layers, self._name = keras, keras.layers, name
        self._names = (f"{name}_part_{number}" for number in itertools.count(1))

    def model(self, layer: Layer, features: int, passes_mask_on: bool) -> Layer:
        keras, layers = self._keras, self._layers
        is_pair = isinstance(layer, layers.Bidirectional)
        parts = [layer.forward_layer, layer.backward_layer] if is_pair else [layer]
        x = keras.Input((None, features), name=next(self._names))
        states = [
            [keras.Input((part.units,), name=next(self._names)) for _ in self._state_names(part)]
            for part in parts
            if _takes_states(layer)
        ]
        real = self._linear(x, np.zeros((features, 1)), 1, zero_output_for_mask=True)
        real = self._add(layers.Reshape, (-1,))(real)  # 1 at each real step, and 0 at padding.
        plain = self._add(layers.Permute, (1, 2))(x)  # The same values, less their mask.
        results = [
            self._run(part, plain, real, state, in_order=is_pair)
            for part, state in itertools.zip_longest(parts, states)
        ]
        ys = [result[0] for result in results]
        if is_pair and layer.merge_mode is not None:
            merges = {"concat": "Concatenate", "sum": "Add", "mul": "Multiply", "ave": "Average"}
            ys = [self._add(getattr(layers, merges[layer.merge_mode]))(ys)]
        if layer.return_sequences and passes_mask_on:
            ys = [self._with_mask(y, real) for y in ys]
        if layer.return_state:
            ys += [state for result in results for state in result[1:]]
        inputs = [x, *(state for each in states for state in each)]
        return keras.Model(inputs if states else x, ys if ys[1:] else ys[0], name=self._name)

    def _run(
        self,
        layer: Layer,
        x: tf.Tensor,
        real: tf.Tensor,
        state: list[tf.Tensor] | None,
        in_order: bool,
    ) -> list[tf.Tensor]:
        """The output, followed by the last states."""
        if not layer.go_backwards:
            y, *state = self._cells(layer, x, state)
            return [y if layer.return_sequences else state[0], *state]
        padding = self._add(self._layers.Rescaling, -1.0, offset=1.0)(real)
        first, *state = self._cells(layer, x, state, real, go_backwards=True)
        second, *state = self._cells(layer, x, state, padding)
        if not layer.return_sequences:
            return [state[0], *state]
        turned, kept = (first, second) if in_order else (second, first)
        turned = self._linear(turned, np.eye(layer.units), 0, go_backwards=True)
        return [self._add(self._layers.Add)([turned, kept]), *state]

    def _cells(
        self,
        layer: Layer,
        x: tf.Tensor,
        state: list[tf.Tensor] | None,
        mask: tf.Tensor | None = None,
        go_backwards: bool = False,
    ) -> list[tf.Tensor]:
        """On the generic loop, which takes any mask on any device."""
        kind = (
            self._layers.LSTMCell if isinstance(layer, self._layers.LSTM) else self._layers.GRUCell
        )
        cell = kind(
            layer.units, use_bias=layer.use_bias, dropout=layer.dropout, name=next(self._names)
        )
        options = {"return_state": True, "zero_output_for_mask": True, "go_backwards": go_backwards}
        given = {"initial_state": state, "mask": mask}
        rnn = self._add(self._layers.RNN, cell, return_sequences=True, **options)
        y, *last = rnn(x, **{name: value for name, value in given.items() if value is not None})
        rnn.set_weights(layer.get_weights())
        return [y if mask is None else self._add(self._layers.Permute, (1, 2))(y), *last]

    def _linear(self, x: tf.Tensor, kernel: np.ndarray, bias: float, **options: bool) -> tf.Tensor:
        """A recurrent layer without a memory, for what it does with masks and with time."""
        units = kernel.shape[1]
        rnn = self._add(
            self._layers.SimpleRNN,
            units,
            "linear",
            return_sequences=True,
            trainable=False,
            **options,
        )
        y = rnn(x)
        rnn.set_weights([kernel, np.zeros((units, units)), np.full(units, bias)])
        return y

    def _with_mask(self, y: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        inner = self._keras.Input(y.shape[1:], name=next(self._names))
        same = self._add(self._layers.Activation, "linear")(inner)
        return self._keras.Model(inner, same, name=next(self._names))(y, mask=mask)

    def _add(self, kind: type[Layer], *arguments: object, **options: object) -> Layer:
        return kind(*arguments, name=next(self._names), **options)

    def _state_names(self, layer: Layer) -> str:
        return "hc" if isinstance(layer, self._layers.LSTM) else "h"


def _takes_states(layer: Layer) -> bool:
    """Whether the model gives the layer an initial state, which has rank 2 and is no mask."""
    inputs = tf.nest.flatten(layer._inbound_nodes[0].input_tensors)
    return any(len(each.shape) == 2 and "float" in str(each.dtype) for each in inputs)
