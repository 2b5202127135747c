"""Atomic writes that span several short transactions, so that the write lock is never held for long."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Select, Table, delete, insert, or_, select, update

from sojourn.core.errors import WorkspaceError
from sojourn.core.local_time import MINUTE_US, get_current_time
from sojourn.storage.database import Database
from sojourn.storage.schema import batches, catalogue, changes, friends, status, tracks, visits

if TYPE_CHECKING:
    import polars as pl

HEARTBEAT_TIMEOUT_US = 30 * MINUTE_US
ROWS_PER_TRANSACTION = 10_000
USERS_PER_DELETE = 200


def select_published(table: Table, *columns: Any) -> Select[*tuple[Any, ...]]:
    """Select `columns` from the rows of `table` whose batch is published."""
    table_with_batches = table.join(batches, table.c.batch == batches.c.id)
    return select(*columns).select_from(table_with_batches).where(batches.c.sequence.is_not(None))


class Batch:
    """An atomic write. It buffers `ROWS_PER_TRANSACTION` rows, so a small batch is one transaction."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.id: int | None = None
        self._pending_rows: list[tuple[Table, pl.DataFrame]] = []
        self._row_count = 0
        self._publish_hooks: list[Callable[[Connection, int], int]] = []

    def add_rows(self, table: Table, rows: pl.DataFrame) -> None:
        if sum(len(pending_rows) for _, pending_rows in self._pending_rows) >= ROWS_PER_TRANSACTION:
            self.flush_rows()
        if len(rows):
            self._pending_rows.append((table, rows))
            self._row_count += len(rows) * (table is not changes)

    def flush_rows(self) -> None:
        if self._pending_rows:
            with self._begin_write():
                pass

    def add_publish_hook(self, hook: Callable[[Connection, int], int]) -> None:
        """Run `hook(connection, batch_id)` when publishing. It returns the number of rows it changed."""
        self._publish_hooks.append(hook)

    def publish_rows(self) -> None:
        if not (self._row_count or self._publish_hooks):
            return
        with self._begin_write() as (connection, batch_id):
            row_count = self._row_count + sum(hook(connection, batch_id) for hook in self._publish_hooks)
            increment = update(status).values(
                sequence=status.c.sequence + 1, rows_written=status.c.rows_written + row_count
            )
            sequence = connection.scalar(increment.returning(status.c.sequence))
            connection.execute(update(batches).where(batches.c.id == batch_id).values(sequence=sequence))

    @contextmanager
    def _begin_write(self) -> Iterator[tuple[Connection, int]]:
        """Begin a transaction, insert the buffered rows, and yield the connection and the batch id."""
        # Converting before taking the lock gives other writers time to acquire it.
        pending_inserts = [(table, rows.columns, rows.rows()) for table, rows in self._pending_rows]
        with self.database.begin_write() as connection:
            batch_id = (
                _insert_batch(connection) if self.id is None else _update_heartbeat(connection, self.id)
            )
            for table, column_names, rows in pending_inserts:
                self.database.backend.insert_rows(
                    connection, table, [*column_names, "batch"], [(*row, batch_id) for row in rows]
                )
            yield connection, batch_id
        self._pending_rows.clear()
        self.id = batch_id  # Only after the commit: an id from a failed transaction may be reused.


def _insert_batch(connection: Connection) -> int:
    return int(
        connection.execute(
            insert(batches).returning(batches.c.id), {"heartbeat": get_current_time()}
        ).scalar_one()
    )


def _update_heartbeat(connection: Connection, batch_id: int) -> int:
    update_if_active = update(batches).where(batches.c.id == batch_id, batches.c.heartbeat.is_not(None))
    if not connection.execute(update_if_active.values(heartbeat=get_current_time())).rowcount:
        raise WorkspaceError(
            f"The import was aborted after more than {HEARTBEAT_TIMEOUT_US // MINUTE_US} minutes "
            "without progress. Run it again."
        )
    return batch_id


@contextmanager
def open_batch(database: Database) -> Iterator[Batch]:
    """Yield a batch that is published when the block succeeds, and deleted when it raises."""
    batch = Batch(database)
    try:
        yield batch
        batch.publish_rows()
    except BaseException:
        if batch.id is not None:
            with suppress(WorkspaceError):  # On failure, a later import deletes the batch.
                _delete_unpublished_batch(database, batch.id)
        raise


def delete_abandoned_batches(database: Database) -> None:
    """Delete the unpublished batches of killed imports."""
    is_expired = or_(
        batches.c.heartbeat.is_(None), batches.c.heartbeat < get_current_time() - HEARTBEAT_TIMEOUT_US
    )
    with database.begin_read() as connection:
        abandoned_ids = connection.scalars(
            select(batches.c.id).where(batches.c.sequence.is_(None), is_expired)
        ).all()
    for batch_id in abandoned_ids:
        _delete_unpublished_batch(database, batch_id)


def _delete_unpublished_batch(database: Database, batch_id: int) -> None:
    with database.begin_write() as connection:
        update_if_unpublished = update(batches).where(batches.c.id == batch_id, batches.c.sequence.is_(None))
        if not connection.execute(update_if_unpublished.values(heartbeat=None)).rowcount:
            return
        users = connection.scalars(select(changes.c.user).where(changes.c.batch == batch_id)).all()
    for user_chunk in iter_chunks(USERS_PER_DELETE, users):
        with database.begin_write() as connection:
            connection.execute(
                delete(visits).where(visits.c.user.in_(user_chunk), visits.c.batch == batch_id)
            )
    with database.begin_write() as connection:
        for table in (changes, catalogue, friends, tracks):
            connection.execute(delete(table).where(table.c.batch == batch_id))
        connection.execute(delete(batches).where(batches.c.id == batch_id))


def iter_chunks(size: int, values: Sequence[Any]) -> Iterator[list[Any]]:
    return map(list, batched(values, size, strict=False))
