"""Logging of exceptions that no caller receives."""

import logging
import traceback
from asyncio import Future as AsyncFuture
from concurrent.futures import Future
from typing import Any

from sojourn.core.errors import WorkspaceError

# Not a child of the `sojourn` logger, whose records can contain user data and are discarded by the
# command line and the server.
logger = logging.getLogger("sojourn_errors")


def log_exception(operation: str, error: BaseException) -> None:
    """Log the type and the stack of `error`, but no message that can contain coordinates, ids or keys."""
    if isinstance(error, WorkspaceError):
        logger.error("%s failed: %s", operation, error)
        return
    stack = "".join(traceback.format_tb(error.__traceback__))
    cause = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
    logger.error(
        "%s failed.\nTraceback (most recent call last):\n%s%s%s",
        operation,
        stack,
        type(error).__name__,
        cause,
    )


def log_future_exception(operation: str, future: Future[Any] | AsyncFuture[Any]) -> None:
    """Log the exception of a completed `future`, if it has one. For use with `add_done_callback`."""
    if not future.cancelled() and (error := future.exception()):
        log_exception(operation, error)
