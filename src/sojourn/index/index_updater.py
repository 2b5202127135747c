"""Keeps a visit index up to date with the database, whichever process writes to it."""

import numpy as np
from sqlalchemy import Connection

from sojourn.core import progress
from sojourn.index.place_table import CatalogueColumns, PlaceTable
from sojourn.index.row_encoding import EncodedRows, VisitColumns
from sojourn.index.snapshot import from_snapshot, to_snapshot
from sojourn.index.visit_index import VisitIndex
from sojourn.storage import snapshots
from sojourn.storage.change_log import ChangeLog
from sojourn.storage.database import Database, DatabaseStatus, read_status
from sojourn.storage.snapshots import Snapshot


class IndexUpdater:
    """Caches a visit index and applies the change log to it. It is not thread-safe: see `SharedIndex`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cached_index: VisitIndex | None = None

    def is_current(self, status: DatabaseStatus) -> bool:
        visit_index = self._cached_index
        return (
            visit_index is not None
            and visit_index.sequence >= status.sequence
            and visit_index.erasure_count >= status.erasures
        )

    def get_index(self, status: DatabaseStatus) -> VisitIndex:
        """Return an index that is at least as new as `status`. A later call updates it in place."""
        if self._cached_index is None or not self.is_current(status):
            # If the update is interrupted, the partially updated index must not stay cached.
            visit_index, self._cached_index = self._cached_index, None
            with self._database.begin_read() as connection:
                self._cached_index = apply_change_log(connection, visit_index)
        return self._cached_index


def create_snapshot(visit_index: VisitIndex, status: DatabaseStatus) -> Snapshot:
    return Snapshot(
        to_snapshot(visit_index),
        status._replace(sequence=visit_index.sequence, erasures=visit_index.erasure_count),
    )


def apply_change_log(connection: Connection, visit_index: VisitIndex | None) -> VisitIndex:
    """Update `visit_index` in place, or load a new index if it is None or predates an erasure."""
    status = read_status(connection)
    if visit_index is None or visit_index.erasure_count != status.erasures:
        visit_index = from_snapshot(snapshots.create_reader(connection))
    zone = status.timezone or "UTC"
    if visit_index is None or visit_index.places.workspace_zone != zone:
        visit_index = VisitIndex(PlaceTable(zone))
    if visit_index.sequence < status.sequence:
        pending_row_count = status.rows_written - (status.rows_in_snapshot if visit_index.sequence else 0)
        change_log = ChangeLog(connection, visit_index.sequence, pending_row_count)
        with progress.track_step("Indexing", max(pending_row_count, 1)) as advance:
            for columns in change_log.read_place_updates():
                visit_index.apply_catalogue(CatalogueColumns(*columns))
            _apply_visit_changes(visit_index, change_log, advance)
            for users, friends in change_log.read_friendships():
                visit_index.add_friendships(users, friends)
    visit_index.sequence, visit_index.erasure_count = status.sequence, status.erasures
    return visit_index


def _apply_visit_changes(
    visit_index: VisitIndex, change_log: ChangeLog, advance: progress.ProgressCallback
) -> None:
    chunks = [EncodedRows.create_empty()]
    for columns in change_log.read_visits():
        chunks.append(visit_index.encode_rows(VisitColumns(*columns)))
        advance(len(columns[0]))
    changed_users = [
        (visit_index.get_or_add_user_indices(users), *np.array(integer_columns, np.int64))
        for users, *integer_columns in change_log.read_changed_users()
    ]
    if changed_users:
        users, since, sequences = map(np.concatenate, zip(*changed_users, strict=True))
        visit_index.record_first_batch_sequences(users, sequences)
        rows = EncodedRows(
            *(np.concatenate(parts, dtype=parts[0].dtype) for parts in zip(*chunks, strict=True))
        )
        chunks.clear()
        visit_index.replace_rows(users, since, rows)
    visit_index.recount_dirty_places()
