"""The logger "tfmetal_compat", which writes to standard error."""

import logging
import sys

logger = logging.getLogger("tfmetal_compat")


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
