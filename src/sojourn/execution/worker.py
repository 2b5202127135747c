"""Functions that run on Dask workers. The scheduler also imports this module, so it has few imports."""

import hashlib
import os
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sojourn.core.errors import ClusterError


def _compute_source_digest() -> str:
    """Hash the source files, since two checkouts with one version number can give different results."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


SOURCE_DIGEST = _compute_source_digest()
VERSION_MISMATCH_MESSAGE = (
    "does not have the same version of Sojourn as this client. Install it there, and restart."
)

_payload_cache: dict[Path, Any] = {}
_payload_cache_lock = threading.Lock()


def get_source_digest() -> str:
    return SOURCE_DIGEST


def has_path_access(path: Path, writable: bool) -> bool:
    return os.access(path, os.R_OK | (os.W_OK if writable else 0))


def format_access_error(subject: str, directory: Path) -> str:
    return (
        f"{subject} cannot access the directory '{directory}'. "
        "All workers must have access to it by that path, as its owner."
    )


def execute_task(client_digest: str, run_directory: Path, pickled_task: bytes) -> Any:
    """Run a task after repeating the client's cluster checks, since workers can join at any time."""
    if client_digest != SOURCE_DIGEST:
        raise ClusterError(f"A worker {VERSION_MISMATCH_MESSAGE}")
    if not has_path_access(run_directory, writable=True):
        raise ClusterError(format_access_error("A worker", run_directory.parents[1]))
    try:
        return pickle.loads(pickled_task)()
    except OSError as error:
        raise ClusterError(f"A worker cannot read or write its files: {error}") from error


def get_cached_payload(path: Path, load: Callable[[], Any]) -> Any:
    """Return the cached value for `path`, calling `load` once per process."""
    with _payload_cache_lock:
        if path not in _payload_cache:
            evict_stale_payloads()
            _payload_cache[path] = load()
        return _payload_cache[path]


def evict_stale_payloads() -> None:
    """Remove the cached values of finished runs."""
    for path in list(_payload_cache):
        if not path.exists():
            _payload_cache.pop(path, None)
