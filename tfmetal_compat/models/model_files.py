"""Looks into a model file before Keras does, so that a bad one is refused at once."""

from __future__ import annotations

import errno
import json
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfmetal_compat.errors import InputError, cause_of

GIB = 2**30
_CONFIG_LIMIT = 64 * 2**20
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_WEIGHTS_ONLY = "{} holds weights only, with no architecture. Save the model with model.save()."
_KNOWN_PACKAGES = ("keras", "tf_keras", "tensorflow", "builtins")
# Loading these runs Python code, or a pickle, from the file.
_CODE = {
    "Lambda": "a Lambda layer",
    "__lambda__": "a lambda function",
    "TorchModuleWrapper": "a pickled module",
    "TFSMLayer": "a layer that loads another file",
}


@dataclass(frozen=True)
class ModelFile:
    path: Path
    format: str  # "keras", "h5" or "saved_model".
    keras_version: str = ""
    code: str = ""  # What would run code from the file, if anything.
    custom_names: tuple[tuple[str, ...], ...] = ()  # The spellings of each object from elsewhere.
    packages: tuple[str, ...] = ()  # Where those objects were defined.


def existing(given: str | os.PathLike[str], what: str) -> Path:
    path = Path(os.path.expanduser(given))
    if not os.path.exists(path):
        raise InputError(f"The {what} {path} does not exist.")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"The {what} {path} is not a regular file.")
    return path


def unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, (IsADirectoryError, PermissionError)):
        return InputError(f"Cannot read {path}: {error.strerror}.")
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return InputError(
            f"There is not enough memory to open {path}. Raise the limit, or pass a part of it."
        )
    return InputError(f"{path} is truncated or damaged: {cause_of(error)}.")


def inspect(given: str | os.PathLike[str], allow_code: bool, limit: float) -> ModelFile:
    """Goes by the content, not the name. `limit` is how many bytes unpacking may add."""
    path = existing(given, "model")
    try:
        found = _inspect(path, limit)
    except InputError:
        raise
    except Exception as error:  # Each reader fails in its own ways.
        raise unreadable(path, error) from None
    if found.code and not allow_code and found.format != "saved_model":
        raise InputError(
            f"{path} holds {found.code}, which would run code from the file. "
            "If you trust it, pass --allow-code (allow_code=True in Python)."
        )
    return found


def _inspect(path: Path, limit: float) -> ModelFile:
    if path.name == "saved_model.pb":
        path = path.parent
    if path.is_dir():
        return _saved_model(path)
    with open(path, "rb") as stream:
        magic = stream.read(8)
    if magic.startswith(b"PK"):
        return _archive(path, limit)
    if magic == _HDF5_MAGIC:
        return _hdf5(path, limit)
    if not magic:
        raise InputError(f"{path} is empty.")
    if path.suffix == ".index" or ".data-0" in path.name:
        raise InputError(_WEIGHTS_ONLY.format(path))
    raise InputError(f"{path} is not a .keras file, an .h5 file or a SavedModel.")


def _saved_model(path: Path) -> ModelFile:
    if not any((path / name).is_file() for name in ("saved_model.pb", "saved_model.pbtxt")):
        if any(path.glob("*.index")):
            raise InputError(_WEIGHTS_ONLY.format(path))
        raise InputError(f"The folder {path} is not a SavedModel: it has no saved_model.pb.")
    metadata = path / "keras_metadata.pb"
    if not metadata.is_file():
        return ModelFile(path, "saved_model")
    text = metadata.read_bytes()
    code = next((what for name, what in _CODE.items() if f'"{name}"'.encode() in text), "")
    return ModelFile(path, "saved_model", "2", code)


def _archive(path: Path, limit: float) -> ModelFile:
    with zipfile.ZipFile(path) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        _refuse_growth(path, sum(entry.file_size for entry in archive.infolist()), limit)
        if "config.json" not in sizes:
            if any(".weights." in name for name in sizes):
                raise InputError(_WEIGHTS_ONLY.format(path))
            raise InputError(f"{path} is not a .keras file: the archive has no config.json.")

        def read(name: str) -> Any:
            if sizes.get(name, 0) > _CONFIG_LIMIT:
                raise InputError(f"{path}: its {name} unpacks past the limit of 64 MiB.")
            return json.loads(archive.read(name)) if name in sizes else {}

        config, metadata = read("config.json"), read("metadata.json")
    version = str(metadata.get("keras_version", "")) if isinstance(metadata, dict) else ""
    pickles = "weights that may be pickled" if "model.weights.npz" in sizes else ""
    return _described(path, "keras", version, [config], pickles)


def _hdf5(path: Path, limit: float) -> ModelFile:
    import h5py

    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise InputError(_WEIGHTS_ONLY.format(path))
        sizes: list[int] = []
        file.visititems(lambda name, item: sizes.append(getattr(item, "nbytes", 0)))
        _refuse_growth(path, sum(sizes), limit)
        names = [name for name in ("model_config", "training_config") if name in file.attrs]
        configs = [json.loads(file.attrs[name]) for name in names]
        version = file.attrs.get("keras_version", "")
    return _described(
        path, "h5", version.decode() if isinstance(version, bytes) else version, configs
    )


def _refuse_growth(path: Path, unpacked: int, limit: float) -> None:
    if unpacked - path.stat().st_size > limit:
        raise InputError(
            f"{path} unpacks to {unpacked / GIB:.1f} GiB, past the limit of {limit / GIB:g} GiB "
            "over its own size. If that is right, raise --max-unpacked."
        )


def _described(path: Path, kind: str, version: str, configs: object, code: str = "") -> ModelFile:
    custom, packages = [], set()
    for entry in _objects(configs):
        name, module = str(entry["class_name"]), entry.get("module")
        code = code or _CODE.get(name, "")
        # Keras would import any module that the file names.
        if isinstance(module, str) and module.partition(".")[0] not in _KNOWN_PACKAGES:
            name = str(entry.get("config")) if name == "function" else name
            custom.append((name, str(entry.get("registered_name"))))
            packages.add(module.partition(".")[0])
    return ModelFile(
        path, kind, version, code, tuple(dict.fromkeys(custom)), tuple(sorted(packages))
    )


def _objects(config: object) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            if "class_name" in item:
                yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item
