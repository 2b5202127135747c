"""Decorators for Numba kernels, and their disk cache."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core import config, event
from numba.extending import register_jitable
from numpy.typing import NDArray

from sojourn.core import progress
from sojourn.core.source_digest import compute_source_digest

# Inlining lets the compiler drop the reference counting of arrays that are only passed to other functions.
_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "forceinline": True}
_ENTRY_POINT_OPTIONS: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True}

# In a kernel, `int()` keeps the integer width, and each argument width causes another compilation.
int64 = cast(Callable[[Any], int], np.int64)


def _get_cache_directory(function: Callable[..., Any]) -> str:
    """Return a cache directory that is keyed by the source of the kernel's module and its imports.

    Numba detects an edit to a kernel's own file, but not to a kernel or constant that the file imports. The
    directory is outside the installation, which may be read-only.
    """
    digest = compute_source_digest(Path(function.__code__.co_filename))
    cache_root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(f"{cache_root}/sojourn/{digest[:16]}")  # noqa: PTH111 (Path raises without a home)


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` only as part of the kernels that call it. Omitting its entry point saves time."""
    return register_jitable(**_JIT_OPTIONS)(function)


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call from Python, and cache the result on disk."""
    dispatcher = numba.njit(**_JIT_OPTIONS, **_ENTRY_POINT_OPTIONS)(function)
    numba_config = vars(config)
    previous_directory, numba_config["CACHE_DIR"] = numba_config["CACHE_DIR"], _get_cache_directory(function)
    # Kernels still run if no directory is writable, or if compilation is disabled.
    with suppress(RuntimeError, AttributeError):
        dispatcher.enable_caching()
    numba_config["CACHE_DIR"] = previous_directory
    return cast(Function, dispatcher)


@jit_helper
def write_row(row: NDArray[np.float32], column: int, values: Any) -> int:
    """Copy the tuple `values` into `row` from index `column`, and return the next free column index."""
    for index in range(len(values)):
        row[column + index] = values[index]
    return column + len(values)


class _CompileProgressListener(event.Listener):
    """Reports compilation as a progress step. Numba compiles one kernel at a time across all threads."""

    def __init__(self) -> None:
        self._progress_stack = ExitStack()
        self._outermost_dispatcher: object = None

    def on_start(self, compile_event: Any) -> None:
        dispatcher = compile_event.data["dispatcher"]
        if self._outermost_dispatcher is None and dispatcher.py_func.__module__.startswith("sojourn."):
            self._outermost_dispatcher = dispatcher
            self._progress_stack.enter_context(
                progress.track_step("Compiling for this machine (first run only)")
            )

    def on_end(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"] is self._outermost_dispatcher:
            self._outermost_dispatcher = None
            self._progress_stack.close()


event.register("numba:compile", _CompileProgressListener())  # type: ignore[no-untyped-call]
