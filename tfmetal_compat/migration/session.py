"""One migration: finds where the GPU was wrong, rewrites that, verifies it, and then writes NEW."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import tensorflow as tf
from packaging.version import Version

from tfmetal_compat._core import files
from tfmetal_compat.errors import InputError, cause_of, one_line
from tfmetal_compat.fixes import shim
from tfmetal_compat.graph import devices
from tfmetal_compat.install import keras_modules
from tfmetal_compat.install.distributions import parse_version
from tfmetal_compat.migration import layers, masks, saved_models, trainer
from tfmetal_compat.migration.evaluation import Evaluation, error_between
from tfmetal_compat.migration.results import ACTIVATION, GRU_BIAS, MASK, Change, Migration, Options
from tfmetal_compat.models import loading, training_history
from tfmetal_compat.models.source import Arrays, Source

_FORMATS = {".keras": "keras", ".h5": "h5", ".hdf5": "h5"}
_COMPUTED, _MAC = "the faulty computation", "the outputs from the Mac"
_TOLERANCES = {_COMPUTED: 1e-4, _MAC: 1e-3}
_TOLERANCE_OF_16_BITS = 3e-2
_PREDICTION = (
    "The recurrent faults are predictions, from running the plugin's code under emulation. To "
    "confirm them, save the model's outputs on your Mac, and pass them as --outputs with --data."
)
_PADDING = (
    "Sequences are taken to be padded at the end. With padding at the start, Keras 2 did not use "
    "the faulty kernel: pass --data, and this goes by your padding."
)
_AS_SAVED_MODEL = "A SavedModel can hold this: give NEW a name without .keras or .h5."


def run(
    source: Source,
    new: str | os.PathLike[str],
    outputs: Arrays | None,
    options: Options,
) -> Migration:
    source.check_files()
    if outputs is not None and source.x is None:
        raise InputError("The outputs from the Mac need the data that they belong to.")
    with shim.fixes_off(), tf.device(devices.CPU), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="(tf_)?keras")  # Of masks that are dropped.
        return _Session(source, files.expanded(new), options).run(outputs)


class _Session:
    def __init__(self, source: Source, new: Path, options: Options) -> None:
        file = source.model_file()
        if file is None:
            raise InputError("OLD must be the path of a model.")
        self._source, self._file, self._new = source, file, new
        self._format = _FORMATS.get(new.suffix.lower(), "saved_model")
        _refuse_destination(file.path, new)
        self._subject = loading.load(source)
        self._model = self._subject.model
        if self._model is None and self._format != "saved_model":
            raise InputError(
                f"{file.path} holds graphs and no layers, so NEW must be a SavedModel."
            )
        owner = keras_modules.owner(self._model)
        self._keras = owner or keras_modules.current()
        self._has_layers = owner is not None
        version = _trained_with(options.keras_version or file.keras_version) if owner else None
        self._result = Migration(str(file.path), str(new), str(version or ""))
        self._masked: trainer.Masked = {}
        with contextlib.ExitStack() as stack:
            if version:
                self._masked = stack.enter_context(trainer.tracing_as(version, self._keras))
            self._old = Evaluation(self._subject, source, options.only_recurrent)
        self._version, self._options = version, options
        self._without_activation: list[keras_modules.Layer] = []

    def run(self, outputs: Arrays | None) -> Migration:
        result, old = self._result, self._old
        expected = {_COMPUTED: old.on_faulty_gpu()}
        if outputs is not None:
            expected[_MAC] = old.rows_of(self._source.opened(outputs))
        if not self._find_changes():
            return result
        if old.has_labels:
            losses = old.loss(expected[_COMPUTED]), old.loss(old.on_sound_device())
            history, result.training = training_history.judge(*losses)
            if history == training_history.HEALTHY and not self._options.force:
                result.problems.append("Migrating would damage this model. --force does it anyway.")
                return result
        self._new.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".migrate-", dir=self._new.parent) as folder:
            draft = Path(
                folder, "model" + {"saved_model": ""}.get(self._format, f".{self._format}")
            )
            self._write(draft)
            if not result.problems:
                self._verify(draft, expected)
            if not result.problems:
                _refuse_destination(self._file.path, self._new)
                draft.rename(self._new)
                result.written = True
        return result

    def _find_changes(self) -> bool:
        result, old = self._result, self._old
        changes = [Change(old.name_at(path), ACTIVATION) for path in old.lost]
        if not self._has_layers:
            for path, node in old.recurrent.items():
                faults = {GRU_BIAS: node.values["rnn_mode"] == "gru", MASK: old.had_padding(path)}
                changes += [Change(old.name_at(path), name) for name in faults if faults[name]]
            is_needed = bool(changes or old.recurrent)  # Only the GPU can run the fused op.
        else:
            changes = [
                Change(old.name_at(path), ACTIVATION)
                for path in old.lost
                if not layers.clamps_anyway(old.layers_at(path)[-1])
            ]
            for path in old.recurrent:
                if layers.has_biased_gru(old.layers_at(path)[-1], self._keras):
                    changes.append(Change(old.name_at(path), GRU_BIAS))
                if old.layers_at(path)[-1] in self._masked:
                    changes.append(Change(old.name_at(path), MASK))
            is_needed = bool(changes)
        result.changes = list(dict.fromkeys(changes))
        faults_found = {change.fault for change in changes}
        if faults_found - {ACTIVATION}:
            result.notes.append(_PREDICTION)
        if MASK in faults_found and self._source.x is None and result.keras_version < "3":
            result.notes.append(_PADDING)
        return is_needed

    def _write(self, draft: Path) -> None:
        keeps_layers = self._format != "saved_model" or self._file.keras_version.startswith("2")
        if self._model is None:
            saved_models.rewrite(
                self._file.path, draft, self._old.reset_first, self._options.only_recurrent
            )
        elif keeps_layers and self._can_save_layers() and self._rewrite_layers():
            self._save_layers(draft)
        elif self._format == "saved_model":
            self._result.problems.clear()
            self._export(draft)

    def _can_save_layers(self) -> bool:
        return self._format != "saved_model" or not keras_modules.is_keras3(self._keras)

    def _rewrite_layers(self) -> bool:
        old, keras, problems = self._old, self._keras, self._result.problems
        for path in old.lost:
            layer = old.layers_at(path)[-1]
            if old.keeps_an_activation(layer):
                problems.append(f"{old.name_at(path)} lost its activation at only some calls.")
            elif not layers.clamps_anyway(layer) and not self._removes_activation(layer):
                problems.append(f"{old.name_at(path)} makes its activation in custom code.")
        fused = dict.fromkeys(old.layers_at(path) for path in old.recurrent)
        for layer in {chain[-1]: None for chain in fused}:
            if layers.has_biased_gru(layer, keras):
                layers.shift_gru_bias(layer)
        outermost = (
            next((each for each in chain if each in self._masked), None) for chain in fused
        )
        if chosen := [layer for layer in outermost if layer is not None]:
            try:
                self._model = masks.ignore(self._model, chosen, self._masked, keras)
            except Exception as error:
                names = ", ".join(dict.fromkeys(layer.name for layer in chosen))
                problems.append(f"{names} cannot be made to ignore the mask. {one_line(error)}")
            if self._model is not self._subject.model:
                self._result.notes.append(
                    "A nested model of stock layers stands in for each masked layer, under the "
                    "same name. NEW is not compiled."
                )
        if problems:
            problems.append(_AS_SAVED_MODEL)
        return not problems

    def _removes_activation(self, layer: keras_modules.Layer) -> bool:
        if layer not in self._without_activation and layers.remove_activation(layer, self._keras):
            self._without_activation.append(layer)
        return layer in self._without_activation

    def _save_layers(self, draft: Path) -> None:
        model = self._model
        if type(getattr(model, "optimizer", None)).__module__.startswith("tfmetal_compat"):
            model.compile(loss=model.loss)
            self._result.notes.append("The optimizer needs this package, so NEW does not have it.")
        try:
            model.save(str(draft))
        except Exception as error:
            self._result.problems.append(
                f"Keras cannot save it as {self._new.name}: {cause_of(error)}"
            )

    def _export(self, draft: Path) -> None:
        """Saves the graph that the Mac ran, and builds the faults into that."""
        assert self._version, "A Keras model has one."
        subject = loading.load(self._source)
        names = iter(range(len(tf.nest.flatten(subject.inputs))))
        specs = tf.nest.map_structure(
            lambda given, batch: tf.TensorSpec(
                given.shape or (None, *batch.shape[1:]), batch.dtype, f"input_{next(names)}"
            ),
            subject.inputs,
            self._old.data.structure,
        )
        module = tf.Module()
        module.weights = [getattr(each, "_value", each) for each in subject.model.variables]
        module.tables = keras_modules.lookup_tables(subject.model)
        with trainer.tracing_as(self._version, self._keras):
            module.serve = tf.function(lambda x: subject.call(x, False), input_signature=[specs])
            tf.saved_model.save(module, f"{draft}-raw", module.serve.get_concrete_function())
        saved_models.rewrite(Path(f"{draft}-raw"), draft, None, self._options.only_recurrent)
        self._result.notes.append("NEW holds a graph for prediction, `serve`, and no Keras layers.")

    def _verify(self, draft: Path, expected: dict[str, list[np.ndarray]]) -> None:
        result = self._result
        try:
            new = loading.load(dataclasses.replace(self._source, model=draft))
            found = self._old.of_another(new)
        except Exception as error:
            result.problems.append(f"The rewritten model does not load or run. {cause_of(error)}")
            return
        for name, right in expected.items():
            result.errors[name] = gap = error_between(found, right)
            if not gap <= (_TOLERANCE_OF_16_BITS if self._old.has_16_bits else _TOLERANCES[name]):
                result.problems.append(f"The rewritten model differs from {name} by {gap:.2g}.")
        if result.problems and result.errors[_COMPUTED] <= _TOLERANCES[_COMPUTED]:
            result.problems.append("So that Mac, or that Keras, has other faults than these.")
        elif result.problems and (custom := self._old.inside_custom_code()):
            result.problems.append(
                f"Custom code builds {custom} anew at each load. {_AS_SAVED_MODEL}"
            )


def _trained_with(text: str) -> Version:
    version = parse_version(text)
    if version is None or version.major not in (2, 3) or version.release == (3,):
        said = f"{text!r} is no version of Keras" if text else "The file names no version of Keras"
        raise InputError(f"{said}. Say which one trained the model, as in --keras-version 3.8.")
    return version


def _refuse_destination(old: Path, new: Path) -> None:
    if os.path.lexists(new):
        raise InputError(f"{new} exists. Choose another name, or delete it first.")
    if old.resolve() in new.resolve().parents:
        raise InputError(f"{new} is inside {old}, which must stay as it is.")
