"""Loads a model file, and turns Keras's many failures into one line each."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfmetal_compat.errors import InputError, cause_of, one_line
from tfmetal_compat.install import keras_modules
from tfmetal_compat.models import adapters
from tfmetal_compat.models.model_files import ModelFile, existing
from tfmetal_compat.models.source import Source, is_path

if TYPE_CHECKING:
    from tfmetal_compat.install.keras_modules import Model

_UNKNOWN = re.compile(
    r"(?:Could not (?:locate|deserialize) (?:class|function) |Unknown [a-z_ ]+: )'?([\w>.-]*\w)"
)


def load(source: Source) -> adapters.LoadedModel:
    file = source.model_file()
    if file is None:
        return adapters.of(source.model)
    custom = _custom_objects(source.custom_objects)
    notes: list[str] = []
    if file.format == "saved_model":
        model = _saved_model(file, custom, source.allow_code)
    else:
        model = _keras_file(file, custom, source.allow_code, notes)
    subject = adapters.of(model)
    subject.name = file.path.absolute().name
    subject.notes += notes
    return subject


def _saved_model(file: ModelFile, custom: dict[str, object], allow_code: bool) -> Any:
    keras = keras_modules.current()
    if file.keras_version and not keras_modules.is_keras3(keras) and (allow_code or not file.code):
        # Keras 2 revives the layers, with their training mode. If it cannot, the graph serves.
        with contextlib.suppress(Exception):
            return keras.models.load_model(str(file.path), custom_objects=custom)
    try:
        return tf.saved_model.load(str(file.path))
    except Exception as error:
        raise InputError(f"Cannot load the SavedModel {file.path}: {cause_of(error)}") from None


def _keras_file(
    file: ModelFile, custom: dict[str, object], allow_code: bool, notes: list[str]
) -> Model:
    keras = keras_modules.current()
    mismatch = _version_mismatch(file, keras)
    if mismatch and file.format == "keras":
        raise mismatch
    known = {*custom, *keras.utils.get_custom_objects()}
    for spellings in file.custom_names:
        if not allow_code and known.isdisjoint(spellings):
            raise _unknown(file, spellings[0])
    options: dict[str, object] = {"custom_objects": custom}
    if "safe_mode" in inspect.signature(keras.models.load_model).parameters:
        options["safe_mode"] = not allow_code
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, f"model.{file.format}")  # Keras goes by the extension.
        link.symlink_to(file.path.absolute())
        try:
            return keras.models.load_model(str(link), **options)
        except Exception as error:
            reason = cause_of(error)
        try:
            model = keras.models.load_model(str(link), compile=False, **options)
        except Exception as error:
            unknown = _UNKNOWN.findall(str(error))
            reason = cause_of(error).replace(str(link), str(file.path))
            failure = _unknown(file, unknown[-1]) if unknown else None
            raise mismatch or failure or InputError(f"Cannot load {file.path}: {reason}") from None
    notes.append(f"The file's loss and optimizer did not load, so defaults stand in: {reason}")
    return model


def _version_mismatch(file: ModelFile, keras: ModuleType) -> InputError | None:
    saved, keras3 = file.keras_version, keras_modules.is_keras3(keras)
    if saved.startswith("2.") and keras3:
        return InputError(
            f"{file.path} was saved by Keras 2 ({saved}), and Keras 3 cannot load it. "
            "Install tf_keras and set TF_USE_LEGACY_KERAS=1."
        )
    if saved.startswith("3.") and not keras3:
        return InputError(
            f"{file.path} was saved by Keras 3 ({saved}), and Keras 2 cannot load it. "
            "Use TensorFlow 2.16 or later, without TF_USE_LEGACY_KERAS."
        )
    return None


def _unknown(file: ModelFile, name: str) -> InputError:
    remedy = "Name the Python file that defines it with --custom-objects"
    if packages := [package for package in file.packages if package != "__main__"]:
        remedy = f"Pass {' '.join(f'--custom-objects {package}' for package in packages)}"
    return InputError(
        f"{file.path} uses the unknown custom layer or function {name!r}. "
        f"{remedy} (custom_objects in Python)."
    )


def _custom_objects(given: Any) -> dict[str, object]:
    """From a dict, or from the classes and functions of Python files and modules."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    found: dict[str, object] = {}
    for place in [given] if is_path(given) else given:
        members = vars(_module(os.fspath(place))).items()
        found.update({k: v for k, v in members if inspect.isclass(v) or inspect.isfunction(v)})
    return found


def _module(place: str) -> ModuleType:
    is_file = place.lower().endswith(".py") or os.sep in place
    path = existing(place, "file of custom objects").absolute() if is_file else None
    folder = str(path.parent if path else Path.cwd())
    sys.path.insert(0, folder)  # As when the file is run: it may import its neighbours.
    try:
        if path is None:
            return importlib.import_module(place)
        loader = importlib.machinery.SourceFileLoader(path.stem, str(path))
        module = importlib.util.module_from_spec(importlib.util.spec_from_loader(path.stem, loader))  # type: ignore[arg-type]
        sys.modules.setdefault(path.stem, module)
        loader.exec_module(module)
        return module
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Cannot import the custom objects of {place}: {one_line(error)}"
        ) from None
    finally:
        sys.path.remove(folder)
