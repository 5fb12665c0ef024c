"""The kernels of Apple's plugin, as `python -m emulator --registry` lists them."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import TypedDict

TABLE = Path(__file__).parent.parent / "data" / "plugin-kernels.json"

_C_NAMES = {"float32": "TF_FLOAT", "float64": "TF_DOUBLE", "float16": "TF_HALF"}


class Row(TypedDict):
    op: str
    types: list[dict[str, str]]  # One kernel for each; dtypes by attribute.
    host_memory: list[str]


@cache
def rows() -> list[Row]:
    return json.loads(TABLE.read_bytes())


def kernel_ops() -> tuple[str, ...]:
    return tuple(dict.fromkeys(row["op"] for row in rows()))


def as_source() -> str:
    """The rows of native/registry.cc's table."""
    lines = []
    for row in rows():
        for types in row["types"]:
            pairs = ", ".join(
                f'{{"{attr}", {_C_NAMES.get(dtype, "TF_" + dtype.upper())}}}'
                for attr, dtype in types.items()
            )
            lines.append(f'{{"{row["op"]}", "{" ".join(row["host_memory"])}", {{{pairs}}}}},\n')
    return "".join(lines)
