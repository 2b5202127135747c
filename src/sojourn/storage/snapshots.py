"""Storage of visit index snapshots: sets of files that are written in several short transactions."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, insert, or_, select, update

from sojourn.core.errors import WorkspaceError
from sojourn.core.local_time import MINUTE_US, get_current_time
from sojourn.storage.batches import iter_chunks
from sojourn.storage.database import Database, DatabaseStatus, read_status
from sojourn.storage.files import PART_SIZE_BYTES, ByteArray, read_bytes, split_into_parts
from sojourn.storage.schema import files, status

SNAPSHOT_PREFIX = "snapshot/"
MIN_ROWS_BETWEEN_SNAPSHOTS = 2000
LEASE_DURATION_US = 5 * MINUTE_US
PARTS_PER_DELETE = 24
DELETE_INTERVAL_S = 0.005

SnapshotReader = Callable[[str, float], ByteArray | None]  # Takes a file name and a padding ratio.


class Snapshot(NamedTuple):
    files: Mapping[str, ByteArray]
    status: DatabaseStatus  # The status when the snapshot was taken.

    def generate_name(self) -> str:
        """Generate a unique name. Names sort by sequence number."""
        return f"{SNAPSHOT_PREFIX}{self.status.sequence:020}-{secrets.token_hex(4)}/"

    def iter_parts(self, name: str) -> Iterator[dict[str, Any]]:
        for file_name, content in self.files.items():
            yield from split_into_parts(name + file_name, content.data)


def is_snapshot_due(current_status: DatabaseStatus) -> bool:
    """Return whether enough rows (2%, with a minimum count) are newer than the current snapshot."""
    return current_status.rows_written - current_status.rows_in_snapshot >= max(
        MIN_ROWS_BETWEEN_SNAPSHOTS, current_status.rows_written // 50
    )


def acquire_lease(database: Database, *, force: bool = False) -> bool:
    """Try to acquire the snapshot lease, so that concurrent writers do not each save a snapshot.

    With `force`, take the lease even if another writer holds it. Return whether it was acquired.
    """
    is_lease_free = or_(
        status.c.snapshot_begun.is_(None), status.c.snapshot_begun < get_current_time() - LEASE_DURATION_US
    )
    with suppress(WorkspaceError), database.begin_write() as connection:
        statement = update(status).values(snapshot_begun=get_current_time())
        return bool(connection.execute(statement if force else statement.where(is_lease_free)).rowcount)
    return False


@contextmanager
def hold_lease(database: Database) -> Iterator[None]:
    """Hold the lease during a large import, so that the importer saves the next snapshot, not a server."""
    acquire_lease(database, force=True)
    try:
        yield
    finally:
        with suppress(WorkspaceError), database.begin_write() as connection:
            connection.execute(update(status).values(snapshot_begun=None))


def create_reader(connection: Connection) -> SnapshotReader:
    name = _get_current_name(connection)
    return lambda file_name, padding_ratio: (
        read_bytes(connection, name + file_name, padding_ratio=padding_ratio) if name else None
    )


def save_snapshot(database: Database, snapshot: Snapshot) -> None:
    name = snapshot.generate_name()
    try:
        _write_snapshot(database, snapshot, name)
    finally:
        _delete_obsolete_snapshots(database, name)


def replace_all_snapshots(connection: Connection, snapshot: Snapshot) -> None:
    """Replace all snapshots, including partly written ones, in the caller's transaction."""
    name = snapshot.generate_name()
    connection.execute(delete(files).where(files.c.name.startswith(SNAPSHOT_PREFIX)))
    for part in snapshot.iter_parts(name):
        connection.execute(insert(files), part)
    _set_current_snapshot(connection, snapshot, name)


def _get_current_name(connection: Connection) -> str:
    return connection.scalar(select(status.c.snapshot)) or ""


def _set_current_snapshot(connection: Connection, snapshot: Snapshot, name: str) -> None:
    row_count = snapshot.status.rows_written
    connection.execute(update(status).values(snapshot=name, snapshot_begun=None, rows_in_snapshot=row_count))


def _write_snapshot(database: Database, snapshot: Snapshot, name: str) -> None:
    """Write a snapshot. Abort if a user was erased since it was taken, or if a newer one is current."""
    pending_parts: list[dict[str, Any]] = []
    for part in chain(snapshot.iter_parts(name), [None]):
        pending_parts += [part] if part else []
        if part and sum(len(pending_part["content"]) for pending_part in pending_parts) < 4 * PART_SIZE_BYTES:
            continue
        with database.begin_write() as connection:
            if (
                read_status(connection).erasures != snapshot.status.erasures
                or _get_current_name(connection) > name
            ):
                return
            if pending_parts:
                connection.execute(insert(files), pending_parts)
            if not part:
                _set_current_snapshot(connection, snapshot, name)
        pending_parts.clear()


def _delete_obsolete_snapshots(database: Database, written_name: str) -> None:
    """Delete the snapshots older than the current one, and `written_name` unless it is current."""
    with database.begin_read() as connection:
        current_name = _get_current_name(connection)
        stored_parts = connection.execute(
            select(files.c.name, files.c.part).where(files.c.name.startswith(SNAPSHOT_PREFIX))
        )
        obsolete_parts = [
            (name, part)
            for name, part in stored_parts
            if name < current_name or (name.startswith(written_name) and written_name != current_name)
        ]
    for chunk in iter_chunks(PARTS_PER_DELETE, obsolete_parts):
        time.sleep(DELETE_INTERVAL_S)
        with database.begin_write(secure_delete=False) as connection:  # Erasure purges free pages.
            for name, part in chunk:
                connection.execute(delete(files).filter_by(name=name, part=part))
