"""The folder for built libraries and verdicts. A damaged or read-only one does no harm."""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from tfmetal_compat._core import settings
from tfmetal_compat._core.files import write_atomically

_MANIFEST = "manifest.json"


def root() -> Path:
    """The configured folder, which may not exist or be writable."""
    given = os.environ.get(settings.CACHE, "").strip()
    folder = given or platformdirs.user_cache_dir("tfmetal-compat")
    return Path(os.path.abspath(os.path.expanduser(folder)))


def lasting_root() -> Path:
    """For what cannot be made again: cleaners purge caches. A folder that is set holds both."""
    is_set = os.environ.get(settings.CACHE, "").strip()
    return root() if is_set else Path(platformdirs.user_data_dir("tfmetal-compat"))


def read_json(name: str) -> dict[str, Any] | None:
    """The object at this path, absolute or in the cache; None if it is missing or damaged."""
    return _read_object(root() / name)


def write_json(name: str, value: dict[str, Any]) -> bool:
    """Stores an object at such a path, and says whether that was possible."""
    try:
        write_atomically(root() / name, json.dumps(value, indent=1, sort_keys=True))
    except OSError:
        return False
    return True


@contextlib.contextmanager
def lock(name: str, timeout: float = 600) -> Iterator[None]:
    """Lets one process at a time do a job. Where no lock can be had, the job runs anyway."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):  # A time-out is an OSError too.
            folder = root() / "locks"
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(str(folder / name), timeout=timeout))
        yield


def built_folder(name: str, build: Callable[[Path], None]) -> Path:
    """The folder `name`, filled by `build` unless an intact one is cached.

    `build` gets an empty folder, which is moved afterwards. Put a hash of the sources in `name`.
    """
    for folder in (root() / name, _scratch_root() / name):
        if _is_intact(folder):
            return folder
        with lock(name.replace("/", "-")):
            if _is_intact(folder) or _build_into(folder, build):
                return folder
    raise OSError(f"Neither {root()} nor {tempfile.gettempdir()} is writable.")


def _build_into(folder: Path, build: Callable[[Path], None]) -> bool:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".building-", dir=folder.parent))
    except OSError:
        return False
    try:
        build(draft)
        (draft / _MANIFEST).write_text(json.dumps(_digests(draft)))
        draft.chmod(0o755)
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return _is_intact(folder)


def _is_intact(folder: Path) -> bool:
    # Loading a truncated library kills the process, so its bytes are checked first.
    expected = _read_object(folder / _MANIFEST)
    try:
        return expected is not None and _digests(folder) == expected
    except OSError:
        return False


def _digests(folder: Path) -> dict[str, str]:
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file() and path.name != _MANIFEST and "__pycache__" not in path.parts
    }


def _read_object(path: Path) -> dict[str, Any] | None:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


@cache
def _scratch_root() -> Path:
    """Stands in for a cache that cannot be written, until this process ends."""
    folder = Path(tempfile.gettempdir(), f"tfmetal-compat-{os.urandom(8).hex()}")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
