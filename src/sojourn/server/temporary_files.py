"""Temporary directories for uploads and exports, and the removal of those that a killed process left.

The owning process holds a lock, which the operating system releases when the process exits. It is a SQLite
lock, since the standard library has no other portable file lock.
"""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

DIRECTORY_PREFIX = "sojourn-request-"


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(prefix=DIRECTORY_PREFIX, ignore_cleanup_errors=True) as root,
        closing(sqlite3.connect(Path(root, "lock"))) as lock,
    ):
        lock.execute("BEGIN EXCLUSIVE")
        # Created after the lock is taken, so that no other process removes a directory that is still new.
        (directory := Path(root, "files")).mkdir()
        yield directory


def remove_orphaned_directories() -> None:
    for directory in Path(tempfile.gettempdir()).glob(f"{DIRECTORY_PREFIX}*/files"):
        lock_uri = f"{directory.with_name('lock').as_uri()}?mode=rw"
        with suppress(sqlite3.Error):  # It is locked, or another process has just removed it.
            with closing(sqlite3.connect(lock_uri, timeout=0, uri=True)) as lock:
                lock.execute("BEGIN EXCLUSIVE")
            shutil.rmtree(directory.parent, ignore_errors=True)
