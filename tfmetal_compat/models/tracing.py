"""Traces a model's prediction, its gradients and its optimizer's update, each as a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfmetal_compat.errors import CompatError, InputError, cause_of
from tfmetal_compat.graph import devices
from tfmetal_compat.graph.programs import Traced
from tfmetal_compat.models import data as datasets
from tfmetal_compat.models import ids, layer_names, losses
from tfmetal_compat.models.adapters import LoadedModel
from tfmetal_compat.models.source import Source
from tfmetal_compat.models.variables import Variables, run_on_cpu

if TYPE_CHECKING:
    import numpy.typing as npt
    from tensorflow.types.experimental import ConcreteFunction

    from tfmetal_compat.install.keras_modules import Optimizer

DEFAULT_RATE = 0.001  # Of the plain gradient descent that trains a model with no optimizer.


def trace(function: Callable[..., object], specs: Sequence[tf.TensorSpec]) -> ConcreteFunction:
    """A concrete function. AutoGraph is on for the user's code, as in Keras, but not for ours."""

    def traced(*tensors: tf.Tensor) -> object:
        return function(*tensors)

    traced.autograph_info__ = None  # type: ignore[attr-defined]
    return tf.function(traced).get_concrete_function(*specs)


def specs_of(values: Sequence[tf.Tensor]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(value.shape, value.dtype) for value in values]


def tensors_of(arrays: Sequence[npt.ArrayLike]) -> list[tf.Tensor]:
    with tf.device(devices.CPU):
        return [tf.constant(array) for array in arrays]


class Traces:
    """A model's programs for one shape of batch, with the data to run them on."""

    def __init__(self, subject: LoadedModel, source: Source) -> None:
        self.subject, self._seed = subject, source.seed
        self.data = datasets.prepare(subject, source)
        concrete = self._prediction()
        self.predict = Traced(concrete)
        self.outputs = losses.describe_outputs(subject.model, concrete.structured_outputs)
        if subject.model is None:
            subject.layer_names.learn(path for path, _ in self.predict.walk())
        if self.data.made:
            ids.make_valid(self.data, self.predict, np.random.default_rng([source.seed, 2]))
        self._sparse: list[tuple[tf.Variable, bool]] = []  # Each variable with a gradient.

    def inputs(self, batch: int) -> list[tf.Tensor]:
        return tensors_of(self.data.batch(self.data.arrays, batch))

    def targets(self, batch: int) -> list[tf.Tensor]:
        return tensors_of(self.data.batch(self.target_rows, batch))

    @cached_property
    def target_rows(self) -> list[tf.Tensor]:
        if not all(output.spec.shape.is_fully_defined() for output in self.outputs):
            values = run_on_cpu(self.predict, self.inputs(0), Variables(devices.CPU))
            self.outputs = [o._replace(spec=s) for o, s in zip(self.outputs, specs_of(values))]
        return datasets.targets(self.data, self.outputs, self._seed)

    @cached_property
    def gradients(self) -> Traced:
        """From inputs and targets to the loss, then each gradient; a sparse one is two tensors."""
        subject, count = self.subject, len(self.data.arrays)

        def gradients(*tensors: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                predictions = tf.nest.flatten(self._call(tensors[:count], training=True))
                with tf.name_scope(layer_names.LOSS_SCOPE):
                    loss = losses.total(self.outputs, tensors[count:], predictions)
                    for extra in subject.model.losses if subject.model else ():
                        loss += tf.cast(tf.reduce_sum(extra), loss.dtype)
            variables = list(subject.trainable())
            found = zip(variables, tape.gradient(loss, variables) if variables else ())
            results, self._sparse = [loss], []
            for variable, gradient in found:
                if gradient is not None:
                    sparse = isinstance(gradient, tf.IndexedSlices)
                    results += [gradient.values, gradient.indices] if sparse else [gradient]
                    self._sparse.append((variable, sparse))
            return results

        specs = specs_of([*self.inputs(0), *self.targets(0)])
        with subject.layer_names.marking(subject.model):
            return Traced(trace(gradients, specs))

    @cached_property
    def update(self) -> Traced | None:
        """From the gradients to new weights, by a new optimizer like the model's."""
        variables = self.trained
        if not variables:
            return None
        # A traced function does not keep the variables that it uses.
        optimizer = self._optimizer = self._new_optimizer()
        if hasattr(optimizer, "build"):
            with tf.device(variables[0].handle.device):
                optimizer.build(variables)

        def update(*tensors: tf.Tensor) -> None:
            rest = iter(tensors)
            gradients = [
                tf.IndexedSlices(next(rest), next(rest), tf.constant(tuple(variable.shape)))
                if sparse
                else next(rest)
                for variable, sparse in self._sparse
            ]
            if optimizer is not None:
                optimizer.apply_gradients(zip(gradients, variables))
                return
            for gradient, variable in zip(gradients, variables):
                variable.assign_sub(DEFAULT_RATE * tf.convert_to_tensor(gradient))

        with self.subject.layer_names.marking(self.subject.model):
            return Traced(trace(update, specs_of(self.gradients.concrete.outputs[1:])))

    @property
    def trained(self) -> list[tf.Variable]:
        """The variables that have a gradient. Tracing `gradients` finds them."""
        return [variable for variable, _ in self._sparse]

    def state(self) -> dict[str, list[tf.Variable]]:
        """The handles of the trained weights, and of what else a training step changes."""
        trained = [variable.handle for variable in self.trained]
        weights = self.subject.model.non_trainable_weights if self.subject.model else ()
        moving = [variable.handle for variable in weights if "moving_" in variable.name]
        found = {"weights": trained, "BatchNormalization statistics": moving}
        return {name: handles for name, handles in found.items() if handles}

    def _new_optimizer(self) -> Optimizer:
        optimizer: Optimizer = getattr(self.subject.model, "optimizer", None)
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # The loss is not scaled.
        if not hasattr(optimizer, "get_config"):
            return None
        return type(optimizer).from_config(optimizer.get_config())

    def _call(self, tensors: Sequence[tf.Tensor], training: bool) -> object:
        return self.subject.call(tf.nest.pack_sequence_as(self.data.structure, tensors), training)

    def _prediction(self) -> ConcreteFunction:
        failures = []
        for data in [self.data, self.data.retyped()][: 2 if self.data.untyped else 1]:
            self.data = data
            try:
                with self.subject.layer_names.marking(self.subject.model):
                    return trace(lambda *x: self._call(x, False), specs_of(data.inputs))
            except CompatError:
                raise
            except Exception as error:
                failures.append((data, error))
        data, cause = failures[0]
        shapes = ", ".join(str(item.shape) for item in data.inputs)
        raise InputError(
            f"{self.subject.name} cannot be traced for a batch of shape {shapes}: "
            f"{cause_of(cause)}{data.shape_hint}"
        ) from cause
