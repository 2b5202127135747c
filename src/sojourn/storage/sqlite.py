"""The backend that stores a workspace as one SQLite file in a directory."""

import os
import shutil
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, cast

from sqlalchemy import URL, Connection, Table, create_engine, event

from sojourn.core import progress
from sojourn.core.errors import DatabaseError, NoWorkspaceError, WorkspaceError, WorkspaceExistsError
from sojourn.storage.backend import LOCK_TIMEOUT_MESSAGE, LOCK_TIMEOUT_S, Rows

DATABASE_FILE_NAME = "sojourn.db"
MIN_FREE_DISK_BYTES = 1 << 20
RETRY_INTERVAL_S = 0.002
PAGES_PER_BACKUP_STEP = 64

_CONNECTION_PRAGMAS = (
    "synchronous = FULL",  # An acknowledged write survives a power failure.
    "journal_size_limit = 67108864",  # Otherwise the WAL keeps the size of the largest write.
)


def _configure_connection(connection: sqlite3.Connection, _: object) -> None:
    for pragma in _CONNECTION_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _get_driver_connection(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def _execute_with_retry(driver: sqlite3.Connection, statement: str) -> bool:
    """Retry `statement` while the database is busy, holding no lock in between. Return False on timeout."""
    deadline = time.monotonic() + LOCK_TIMEOUT_S
    driver.execute("PRAGMA busy_timeout = 0")
    try:
        while time.monotonic() < deadline:
            try:
                if not any(busy for busy, *_ in driver.execute(statement).fetchall()):
                    return True
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            time.sleep(RETRY_INTERVAL_S)
        return False
    finally:
        driver.execute(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_S * 1000}")


class SqliteBackend:
    driver_error_type: type[Exception] = sqlite3.Error
    is_remote = False

    def __init__(self, directory: str, *, create: bool) -> None:
        self.name = directory
        expanded_directory = os.path.expanduser(directory)  # noqa: PTH111 (Path raises without a home directory)
        self._path = Path(expanded_directory, DATABASE_FILE_NAME).absolute()
        self._ensure_database_file(create)
        options = {"timeout": LOCK_TIMEOUT_S, "isolation_level": None}
        url = URL.create("sqlite", database=str(self._path))
        self.engine = create_engine(url, connect_args=options, hide_parameters=True, max_overflow=-1)
        event.listen(self.engine, "connect", _configure_connection)

    def begin_read(self, connection: Connection) -> None:
        _get_driver_connection(connection).execute("BEGIN")

    def begin_write(self, connection: Connection, *, secure_delete: bool) -> None:
        """Poll for the lock. SQLite's own backoff would miss the gaps between an import's transactions."""
        driver = _get_driver_connection(connection)
        driver.execute(f"PRAGMA secure_delete = {'ON' if secure_delete else 'FAST'}")
        if not _execute_with_retry(driver, "BEGIN IMMEDIATE"):
            raise DatabaseError(f"The workspace '{self.name}' cannot be used: {LOCK_TIMEOUT_MESSAGE}.")

    def prepare_database(self, connection: Connection) -> None:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def insert_rows(
        self, connection: Connection, table: Table, column_names: Sequence[str], rows: Rows
    ) -> None:
        columns, placeholders = (
            ", ".join(f'"{name}"' for name in column_names),
            ", ".join("?" * len(column_names)),
        )
        _get_driver_connection(connection).executemany(
            f"INSERT INTO {table.name} ({columns}) VALUES ({placeholders})", rows
        )

    def sync_id_sequence(self, connection: Connection, table: Table) -> None:
        """Do nothing, because SQLite advances the sequence automatically."""

    def purge_deleted_rows(self, connection: Connection) -> None:
        """Rewrite the file and truncate the WAL, so that neither contains deleted data."""
        for statement in ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
            if not _execute_with_retry(_get_driver_connection(connection), statement):
                raise WorkspaceError(
                    f"Another operation, such as a backup, kept the database busy for {LOCK_TIMEOUT_S} "
                    "seconds. Try again when it has finished."
                )

    def copy_pages_from(self, source: Connection) -> None:
        """Atomically copy the pages that the transaction `source` sees. This is faster than copying rows."""
        # A transaction's snapshot is fixed only by its first read.
        source.exec_driver_sql("SELECT count(*) FROM sqlite_master").all()
        page_count = source.exec_driver_sql("PRAGMA page_count").scalar()
        try:
            with (
                closing(sqlite3.connect(self._path)) as target,
                progress.track_step("Copying", page_count) as advance,
            ):
                if target.execute("SELECT name FROM sqlite_master").fetchall():
                    raise WorkspaceExistsError(self.name)
                _get_driver_connection(source).backup(
                    target, pages=PAGES_PER_BACKUP_STEP, progress=lambda *_: advance(PAGES_PER_BACKUP_STEP)
                )
        except sqlite3.Error as error:
            raise DatabaseError(
                f"Cannot write a backup to '{self.name}': {self.describe_error(error)}."
            ) from error

    def is_data_error(self, error: Any) -> bool:
        return isinstance(error, sqlite3.DataError)

    def describe_error(self, error: Any) -> str:
        code, directory = getattr(error, "sqlite_errorcode", 0) & 0xFF, self._path.parent
        if code == sqlite3.SQLITE_BUSY:
            return LOCK_TIMEOUT_MESSAGE
        if code == sqlite3.SQLITE_CORRUPT:
            return "its database file is corrupt. Restore a backup"
        disk_error_codes = (
            sqlite3.SQLITE_FULL,
            sqlite3.SQLITE_IOERR,
            sqlite3.SQLITE_CANTOPEN,
            sqlite3.SQLITE_READONLY,
        )
        if code not in disk_error_codes or not directory.exists():
            return str(error)
        if not all(os.access(path, os.W_OK) for path in (directory, self._path)):
            return "it is read-only for this user, and SQLite requires write access. The data is intact"
        if code == sqlite3.SQLITE_FULL or shutil.disk_usage(directory).free < MIN_FREE_DISK_BYTES:
            return "the disk is full. Previously stored data is intact: free disk space and try again"
        return f"{error}. Check the disk, and any quota or file size limit"

    def _ensure_database_file(self, create: bool) -> None:
        try:
            if self._path.exists():
                return
            if not create:
                raise NoWorkspaceError(self.name)
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)  # SQLite gives its WAL and shared-memory files the same mode.
        except OSError as error:
            cause = (
                "the path is a file, not a directory"
                if isinstance(error, FileExistsError)
                else error.strerror
            )
            raise WorkspaceError(f"Cannot open a workspace at '{self.name}': {cause}.") from error
