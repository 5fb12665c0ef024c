"""The options that say how to load a model and what to feed it."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING, Any

from tfmetal_compat.errors import InputError

if TYPE_CHECKING:
    from tfmetal_compat.models.source import Source

_SHAPE = re.compile(r"(?:(.+)=)?[(\[]?\s*(\d+(?:\s*[,x]\s*\d+)*)[\s,]*[)\]]?")


def add_arguments(parser: Any) -> None:
    add = parser.add_argument
    add("--data", metavar="FILE", help=".npy or .npz inputs (default: made from the signature)")
    add("--labels", metavar="FILE", help=".npy or .npz targets, unless --data holds them as `y`")
    add(
        "--input-shape",
        metavar="[NAME=]H,W,C",
        type=_shape,
        action="append",
        help="an input's shape without the batch axis, where the model leaves it open",
    )
    add(
        "--custom-objects",
        metavar="FILE.py",
        action="append",
        help="a Python file or module that defines the model's custom layers; it is run",
    )
    add("--allow-code", action="store_true", help="let the file run its Lambda layers or pickles")
    add(
        "--max-unpacked",
        metavar="GIB",
        type=float,
        help="how much unpacking a file may add to its size (default: 1)",
    )


def source(arguments: argparse.Namespace, **more: Any) -> Source:
    from tfmetal_compat.install import environment

    environment.tensorflow_folder()  # Without it there is no NumPy either.
    from tfmetal_compat.models.source import DEFAULT_MAX_UNPACKED, Source

    named = dict(arguments.input_shape or ())
    if "" in named and len(named) > 1:
        raise InputError("Give --input-shape a NAME= for every input, or for none.")
    limit = arguments.max_unpacked
    return Source(
        arguments.model,
        arguments.data,
        arguments.labels,
        input_shape=[shape for _, shape in arguments.input_shape] if "" in named else named or None,
        custom_objects=arguments.custom_objects,
        allow_code=arguments.allow_code,
        max_unpacked=DEFAULT_MAX_UNPACKED if limit is None else limit,
        **more,
    )


def count(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"\d+", text.strip()) or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    match = _SHAPE.fullmatch(text.strip())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 224,224,3 or ids=128")
    return match[1] or "", tuple(map(int, re.findall(r"\d+", match[2])))
