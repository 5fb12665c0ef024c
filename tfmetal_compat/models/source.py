"""What a user can say about a model and its data."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Union

from numpy.typing import ArrayLike

from tfmetal_compat.errors import InputError
from tfmetal_compat.install.keras_modules import Model
from tfmetal_compat.models import arrays, model_files

DEFAULT_STEPS = 3
DEFAULT_MAX_UNPACKED = 1.0  # GiB

Path = Union[str, "os.PathLike[str]"]
# An array, a list or a dict of them, a dataset, or the path of a .npy or .npz file.
Arrays = Union[ArrayLike, Mapping[str, ArrayLike], Path]
# Without the batch axis: one shape, or one for each input.
Shapes = Union[Sequence[int], Sequence[Sequence[int]], Mapping[str, Sequence[int]]]
# A dict as Keras takes it, or the Python files and modules that define them.
CustomObjects = Union[Mapping[str, Callable[..., object]], Sequence[Path], Path]


@dataclass(frozen=True)
class Source:
    """A model and its data, each in memory or as a path. See `check_model` for the fields."""

    model: Model | Path
    x: Arrays | None = None
    y: Arrays | None = None
    input_shape: Shapes | None = None
    batch_size: int | None = None
    custom_objects: CustomObjects | None = None
    allow_code: bool = False
    max_unpacked: float = DEFAULT_MAX_UNPACKED
    seed: int = 0

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
        require_count("seed", self.seed, least=0)
        if not self.max_unpacked > 0:
            raise InputError(f"max_unpacked must be above 0, not {self.max_unpacked!r}.")
        if self.x is None and self.y is not None:
            raise InputError("Labels need the data that they belong to.")

    def model_file(self) -> model_files.ModelFile | None:
        if not is_path(self.model):
            return None
        return model_files.inspect(self.model, self.allow_code, self.max_unpacked * model_files.GIB)

    def opened(self, data: Arrays | None) -> Any:
        limit = self.max_unpacked * model_files.GIB
        return arrays.open_arrays(data, limit) if isinstance(data, (str, os.PathLike)) else data

    def check_files(self) -> None:
        """Refuses what can be refused without TensorFlow."""
        self.model_file()
        self.opened(self.x)
        self.opened(self.y)


def is_path(value: object) -> bool:
    return isinstance(value, (str, os.PathLike))


def require_count(name: str, value: int, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
