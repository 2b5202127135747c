"""Consistent backups of a workspace to a directory or a database, which do not block writers."""

from functools import partial

from sqlalchemy import JSON, Connection, LargeBinary, Text, cast, delete, func, select

from sojourn.core import progress
from sojourn.storage.backend import WorkspaceLocation
from sojourn.storage.database import Database, create_backend
from sojourn.storage.schema import metadata
from sojourn.storage.sqlite import SqliteBackend

ROWS_PER_CHUNK = 20_000
BLOBS_PER_CHUNK = 16


def create_backup(database: Database, destination: WorkspaceLocation) -> str:
    """Copy `database` to a new workspace at `destination`, and return its display name."""
    target = create_backend(destination, create=True)
    with database.begin_read() as source:
        if isinstance(database.backend, SqliteBackend) and isinstance(target, SqliteBackend):
            target.copy_pages_from(source)
        else:
            Database(destination, create=True, populate=partial(_copy_rows, source)).close()
    return target.name


def _copy_rows(source: Connection, target_database: Database, target: Connection) -> None:
    tables = metadata.sorted_tables
    row_count = sum(source.execute(select(func.count()).select_from(table)).scalar_one() for table in tables)
    with progress.track_step("Copying", row_count) as advance:
        for table in tables:
            target.execute(delete(table))  # Migrations have already filled `status` and `secret`.
            raw_columns = (
                cast(column, Text) if isinstance(column.type, JSON) else column for column in table.c
            )
            has_blobs = any(isinstance(column.type, LargeBinary) for column in table.c)
            query = select(*raw_columns).execution_options(
                yield_per=BLOBS_PER_CHUNK if has_blobs else ROWS_PER_CHUNK
            )
            for rows in source.execute(query).partitions():
                target_database.backend.insert_rows(target, table, table.c.keys(), list(map(tuple, rows)))
                advance(len(rows))
            target_database.backend.sync_id_sequence(target, table)
