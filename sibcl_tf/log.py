"""The package's logger, `logging.getLogger("sibcl_tf")`. Warnings are notes, and infos progress.

It is silent unless the application configures logging, or a function prints its log.
"""

import contextlib
import logging
import sys
from collections.abc import Iterator

logger = logging.getLogger("sibcl_tf")
logger.addHandler(logging.NullHandler())


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Note: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


@contextlib.contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the log, and enable progress bars. It can be nested, and used as a decorator."""
    with contextlib.ExitStack() as restore:
        if not is_logging_to_stderr():
            logger.addHandler(handler := _StderrHandler())
            restore.callback(logger.removeHandler, handler)
            restore.callback(logger.setLevel, logger.level)
            restore.callback(setattr, logger, "propagate", logger.propagate)
            logger.setLevel(logger.level or logging.INFO)
            logger.propagate = False  # or an application's own handler would print each line again
        yield


def is_logging_to_stderr() -> bool:
    return any(isinstance(handler, _StderrHandler) for handler in logger.handlers)
