"""What the import says to the user: short lines on standard error, each at most once."""

import logging
import sys

logger = logging.getLogger("tfmetal_compat")
_said: dict[str, object] = {}


class _StandardError(logging.Handler):
    """Looks up sys.stderr at each record, since notebooks and test runners replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if sys.stderr is not None:
                sys.stderr.write(f"tfmetal-compat: {record.getMessage()}\n")
                sys.stderr.flush()
        except (OSError, ValueError):  # A closed stream must not stop the user's script.
            pass


logger.addHandler(_StandardError())
logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def inform(message: str, topic: str = "") -> None:
    _say_once(logging.INFO, message, topic or message)


def warn(message: str, topic: str = "") -> None:
    """Warns once for each `topic`, which is the message itself by default."""
    _say_once(logging.WARNING, f"warning: {message}", topic or message)


def forget() -> None:
    """Lets each notice be given again."""
    _said.clear()


def _say_once(level: int, message: str, topic: str) -> None:
    token = object()
    if _said.setdefault(topic, token) is token:
        logger.log(level, message)
