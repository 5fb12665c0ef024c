"""Writing files so that a reader, or a crash, never meets half of one."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from pathlib import Path

_MOST_LINKS = 40


def expanded(path: str | os.PathLike[str]) -> Path:
    """As in a shell, `~name` stays as it is where there is no such user."""
    return Path(os.path.expanduser(path))


def descriptor(path: str | os.PathLike[str]) -> int | None:
    """The open file that a path such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replaces a file and keeps its mode. An open file, a pipe or a device is appended to."""
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    number = descriptor(path)
    if number is not None:
        with open(number, "wb", closefd=False) as stream:
            stream.write(data)
        return
    if os.path.exists(path) and not os.path.isfile(path):
        Path(path).write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as stream:
            with contextlib.suppress(OSError):  # A new file, or a disk that has no modes.
                shutil.copymode(target, draft)
            stream.write(data)
        os.replace(draft, target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
