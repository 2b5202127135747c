"""Progress reporting for long operations, with a replaceable display."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial

from sojourn.core.keywords import validate_keywords

ProgressCallback = Callable[[int], None]
ProgressDisplay = Callable[[str, int | None], AbstractContextManager[ProgressCallback]]

DISPLAY_DELAY_S = 0.5
LOG_INTERVAL_S = 5.0

# Limits how often a repeated step is logged.
_next_log_time_by_label: dict[str, float] = {}


def discard_progress(label: str, total: int | None) -> AbstractContextManager[ProgressCallback]:
    return nullcontext(lambda amount: None)


@contextmanager
def print_progress(label: str, total: int | None) -> Iterator[ProgressCallback]:
    """Print progress to stderr: one updating line on a terminal, and periodic lines otherwise.

    A step with a `total` is not shown during its first `DISPLAY_DELAY_S` seconds.
    """
    is_terminal = sys.stderr.isatty()
    completed_count, next_print_time = 0, time.monotonic() + DISPLAY_DELAY_S

    def print_line(text: str) -> None:
        print(
            f"\r\x1b[K{text}" if is_terminal else text,
            end="" if is_terminal else "\n",
            file=sys.stderr,
            flush=True,
        )

    def advance_progress(amount: int) -> None:
        nonlocal completed_count, next_print_time
        completed_count += amount
        if total and time.monotonic() >= next_print_time:
            print_line(f"{label}: {min(completed_count / total, 1):.0%}")
            next_print_time = time.monotonic() + (0.1 if is_terminal else LOG_INTERVAL_S)

    if total is None and (is_terminal or time.monotonic() >= _next_log_time_by_label.get(label, 0)):
        _next_log_time_by_label[label] = time.monotonic() + 2 * LOG_INTERVAL_S
        print_line(f"{label} ...")
    try:
        yield advance_progress
    finally:
        if is_terminal:
            print_line("")


_current_display: ContextVar[ProgressDisplay | None] = ContextVar("display", default=None)


@validate_keywords
@contextmanager
def show_progress(display: ProgressDisplay = print_progress) -> Iterator[None]:
    """Report the progress of all operations inside a `with` block.

    Without it, progress is shown only on a terminal or in a notebook.

    Args:
        display: Called for each step with its label, and its total amount of work or None. It returns a
            context manager that yields a callback, which receives each completed amount. The default
            prints to stderr.

    Returns:
        A context manager.

    Example:
        >>> with sojourn.show_progress():
        ...     training = workspace.train()
    """
    token = _current_display.set(display)
    try:
        yield
    finally:
        _current_display.reset(token)


def create_thread_initializer() -> Callable[[], object]:
    """Create an initializer that gives a new thread the current thread's progress display."""
    return partial(_current_display.set, _current_display.get())


def track_step(label: str, total: int | None = None) -> AbstractContextManager[ProgressCallback]:
    """Return a context manager for one step, which yields a callback that takes each completed amount.

    Outside `show_progress`, the step is shown only on a terminal or in a notebook.
    """
    is_interactive = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    display = _current_display.get() or (print_progress if is_interactive else discard_progress)
    return display(label, total)
