"""The interface for the operations that differ between SQLite and PostgreSQL."""

import os
from collections.abc import Sequence
from typing import Any, Protocol

from sqlalchemy import Connection, Engine, Table

LOCK_TIMEOUT_S = 60
LOCK_TIMEOUT_MESSAGE = f"another writer has held the write lock for {LOCK_TIMEOUT_S} seconds. Try again"

WorkspaceLocation = str | os.PathLike[str]
Rows = Sequence[tuple[Any, ...]]


class Backend(Protocol):
    name: str  # Used in messages, so it contains no password.
    is_remote: bool  # Whether even a short read may block.
    engine: Engine  # In autocommit mode: `begin_read` and `begin_write` start transactions.
    driver_error_type: type[Exception]

    def begin_read(self, connection: Connection) -> None: ...

    def begin_write(self, connection: Connection, *, secure_delete: bool) -> None:
        """Acquire the write lock. Writers run serially, so sequence numbers follow commit order."""

    def prepare_database(self, connection: Connection) -> None:
        """Configure the database before its tables are created. Must run outside a transaction."""

    def insert_rows(
        self, connection: Connection, table: Table, column_names: Sequence[str], rows: Rows
    ) -> None:
        """Insert `rows` with the driver's fastest bulk method."""

    def sync_id_sequence(self, connection: Connection, table: Table) -> None:
        """Advance the id sequence of `table` after rows were inserted with explicit ids."""

    def purge_deleted_rows(self, connection: Connection) -> None:
        """Remove residual data of deleted rows. Must run outside a transaction."""

    def is_data_error(self, error: Any) -> bool:
        """Return whether a driver error is caused by a value, so that a retry cannot succeed."""

    def describe_error(self, error: Any) -> str:
        """Describe the cause of a driver error without quoting stored values."""
