"""Reads a few rows of .npy and .npz files, however large the files are. It runs no pickle."""

from __future__ import annotations

import math
import os
import struct
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfmetal_compat.errors import InputError
from tfmetal_compat.models.model_files import GIB, existing, unreadable

_ZIP_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of the name and the extra field.


class Packed:
    """A compressed array. Only what is asked for is unpacked, from its start."""

    def __init__(self, path: Path, member: str, header: tuple[Any, ...], limit: float) -> None:
        self._path, self._member, self._limit = path, member, limit
        self.shape, self._fortran, self.dtype = header

    def leading(self, rows: int | None) -> np.ndarray:
        shape = self.shape
        if rows is not None and shape and not self._fortran:
            shape = (min(rows, shape[0]), *shape[1:])
        size = math.prod(shape) * self.dtype.itemsize
        if size > self._limit:
            raise InputError(
                f"{self._path}: reading {self._member} would unpack {size / GIB:.1f} GiB, past the "
                f"limit of {self._limit / GIB:g} GiB. Save it uncompressed or raise --max-unpacked."
            )
        try:
            with zipfile.ZipFile(self._path) as archive, archive.open(self._member) as stream:
                _header(stream, self._path)
                flat = np.frombuffer(stream.read(size), self.dtype)
            return flat.reshape(shape, order="F" if self._fortran else "C")
        except Exception as error:
            raise unreadable(self._path, error) from None


def open_arrays(given: str | os.PathLike[str], limit: float) -> Any:
    """One array from a .npy file, or a dict of them from a .npz file. No values are read yet."""
    path = existing(given, "data file")
    try:
        with open(path, "rb") as stream:
            magic = stream.read(6)
            if magic == np.lib.format.MAGIC_PREFIX:
                stream.seek(0)
                return _mapped(path, stream)
        if not magic.startswith(b"PK"):
            raise InputError(f"{path} is not a .npy or .npz file.")
        with zipfile.ZipFile(path) as archive:
            members = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
            if not members:
                raise InputError(f"{path} holds no arrays.")
            return {entry.filename[:-4]: _member(path, archive, entry, limit) for entry in members}
    except InputError:
        raise
    except Exception as error:
        raise unreadable(path, error) from None


def _member(path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, limit: float) -> Any:
    if entry.compress_type != zipfile.ZIP_STORED:
        with archive.open(entry) as packed:
            return Packed(path, entry.filename, _header(packed, path), limit)
    with open(path, "rb") as stream:
        stream.seek(entry.header_offset)
        stream.seek(sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))), os.SEEK_CUR)
        return _mapped(path, stream)


def _mapped(path: Path, stream: IO[bytes]) -> np.ndarray:
    shape, fortran, dtype = _header(stream, path)
    if not math.prod(shape):
        return np.empty(shape, dtype)
    return np.memmap(path, dtype, "r", stream.tell(), shape, "F" if fortran else "C")


def _header(stream: IO[bytes], path: Path) -> tuple[Any, ...]:
    npy = np.lib.format
    read = (
        npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
    )
    header = read(stream)
    if header[2].hasobject:
        raise InputError(f"{path} holds pickled objects, which are never loaded. Save numbers.")
    return tuple(header)
