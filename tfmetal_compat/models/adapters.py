"""A Keras model, a SavedModel's function or a plain function, seen the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetal_compat.errors import InputError
from tfmetal_compat.install import keras_modules
from tfmetal_compat.models.layer_names import LayerNames, layer_paths


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int | None, ...] | None  # With the batch axis. None if even the rank is unknown.
    dtype: tf.DType  # None if the model takes what it is given.


@dataclass
class LoadedModel:
    name: str
    # A structure of Input, as `call` takes it. None if only data can tell.
    inputs: Any
    call: Callable[[Any, bool], Any]  # Takes the inputs and whether it is training.
    layer_names: LayerNames
    model: Any = None  # The Keras model, if it is one.
    trainable: Callable[[], Sequence[tf.Variable]] = list
    notes: list[str] = field(default_factory=list)


def of(model: Any) -> LoadedModel:
    if keras_modules.owner(model) is not None and hasattr(model, "predict"):
        return _keras_model(model)
    if isinstance(getattr(model, "signatures", None), Mapping):
        return _saved_model(model)
    raise InputError(
        f"Expected a Keras model, a loaded SavedModel or a path, not a {type(model).__name__}."
    )


def _keras_model(model: Any) -> LoadedModel:
    backend = keras_modules.owner(model).backend.backend()  # type: ignore[union-attr]
    if backend != "tensorflow":
        raise InputError(f"Keras runs on {backend}. Set KERAS_BACKEND=tensorflow.")

    def call(inputs: Any, training: bool) -> object:
        return model(inputs, training=True) if training else model.predict_step((inputs,))

    layer_names = LayerNames(layer_paths(model))
    subject = LoadedModel(
        model.name,
        _keras_inputs(model),
        call,
        layer_names,
        model,
        lambda: model.trainable_variables,
    )
    if type(model).train_step.__module__.partition(".")[0] not in keras_modules.NAMES:
        subject.notes.append("A plain training step stands in for the model's own train_step.")
    return subject


def _keras_inputs(model: Any) -> Any:
    tensors = getattr(model, "inputs", None)
    if tensors:
        inputs = [_input(tensor.name, tensor) for tensor in tensors]
        structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
        if structure is None or len(tf.nest.flatten(structure)) != len(inputs):
            return inputs[0] if len(inputs) == 1 else inputs
        return tf.nest.pack_sequence_as(structure, inputs)
    # A subclassed model remembers what it was first called with.
    specs = model.save_spec() if hasattr(model, "save_spec") else None
    if specs and specs[0]:
        return tf.nest.map_structure(lambda spec: _input(spec.name, spec), specs[0][0])
    config = (model.get_build_config() if hasattr(model, "get_build_config") else None) or {}
    shapes = config.get("input_shape") or next(iter(config.get("shapes_dict", {}).values()), None)
    return from_shapes(shapes) if shapes else None


def from_shapes(shapes: Any, name: str = "input") -> Any:
    if isinstance(shapes, Mapping):
        return {key: from_shapes(shape, key) for key, shape in shapes.items()}
    if all(size is None or isinstance(size, (int, np.integer)) for size in shapes):
        return Input(name, (None, *shapes[1:]), None)
    return [from_shapes(shape, f"{name}_{index}") for index, shape in enumerate(shapes)]


def _input(name: str | None, tensor: tf.Tensor) -> Input:
    ragged = isinstance(getattr(tensor, "type_spec", tensor), tf.RaggedTensorSpec)
    if ragged or getattr(tensor, "ragged", False) is True:
        raise InputError(f"The input {name!r} is ragged; only dense inputs can be checked.")
    shape = tf.TensorShape(tensor.shape)
    sizes = None if shape.rank is None else tuple(shape.as_list())
    return Input(name or "input", sizes, tf.as_dtype(tensor.dtype))


def _saved_model(loaded: Any) -> LoadedModel:
    signatures = dict(loaded.signatures)
    function = signatures.get("serving_default", next(iter(signatures.values()), None))
    if function is None:
        raise InputError("The SavedModel has no signature. Export it with one.")
    specs = function.structured_input_signature[1]
    # Keras names a variable after its layer: "dense/kernel:0".
    owners = (tuple(variable.name.split("/")[:-1]) for variable in function.variables)
    subject = LoadedModel(
        name="SavedModel",
        inputs={name: _input(name, spec) for name, spec in specs.items()},
        # `loaded` owns the variables, so it must live as long as the function.
        call=lambda inputs, training, owner=loaded: function(**inputs),  # type: ignore[misc]
        layer_names=LayerNames(path for path in owners if path),
        trainable=lambda: function.trainable_variables,
    )
    subject.notes.append(
        "A SavedModel's signature has no training mode, so its gradients are those of inference."
    )
    return subject
