"""What the import says to the user: short lines on standard error, each at most once."""

import importlib
from types import ModuleType

from tfmetal_compat._core import import_hooks

_said: dict[str, object] = {}


def inform(message: str, topic: str = "") -> None:
    if _is_new(topic or message):
        _log().logger.info(message)


def warn(message: str, topic: str = "") -> None:
    """Warns once for each `topic`, which is the message itself by default."""
    if _is_new(topic or message):
        _log().logger.warning(f"warning: {message}")


def forget() -> None:
    """Lets each notice be given again."""
    _said.clear()


def _is_new(topic: str) -> bool:
    token = object()
    return _said.setdefault(topic, token) is token


def _log() -> ModuleType:
    return importlib.import_module(f"{__package__}.log")


# `logging` would be a quarter of our import's time. This way a script still finds the logger ready.
if import_hooks.loaded("logging"):
    _log()
else:
    import_hooks.after_import("logging", _log)
