"""Maintenance after writes: timeline derivation, retention and index snapshots.

Reads never run maintenance.
"""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sojourn import timeline
from sojourn.core.error_log import log_exception, log_future_exception
from sojourn.core.errors import WorkspaceError
from sojourn.execution.executors import Executor
from sojourn.index.index_updater import create_snapshot
from sojourn.storage import snapshots
from sojourn.storage.database import Database
from sojourn.storage.dirty_markers import DirtyMarker
from sojourn.workspace.retention import Retention, read_retention_cutoff

MIN_ROWS_FOR_ASYNC_SNAPSHOT = 100_000  # From this size on, a write does not wait for the snapshot.


class Maintenance:
    def __init__(self, database: Database, read_index: timeline.IndexProvider) -> None:
        self._database, self._read_index = database, read_index
        self._derive_timelines = partial(timeline.refresh_timelines, database, read_index)
        self.retention = Retention(database, lambda users: self._derive_timelines(users=users))
        # Set by a server, which schedules `run_maintenance` so that no request waits for other users' work.
        self.is_scheduled = False
        self._snapshot_executor = ThreadPoolExecutor(1, "snapshots")
        self._applied_cutoff: int | None = None
        self._previous_markers: set[DirtyMarker] | None = None

    def run_maintenance(self, executor: Executor | None = None) -> int:
        """Derive all dirty users' timelines, delete expired fixes, and save a snapshot if one is due.

        Returns:
            The total stay count of the derived timelines.
        """
        stay_count = self._derive_timelines(executor=executor)
        self.retention.apply()
        if snapshots.is_snapshot_due(self._database.get_status()) and snapshots.acquire_lease(
            self._database, force=True
        ):
            self.save_snapshot()
        return stay_count

    def finish_write(self, batch_id: int | None, users: Collection[str] = ()) -> int:
        """Run the maintenance that follows a write of a few rows.

        Args:
            batch_id: The published batch, or None if the write added no rows.
            users: The users of a write without a batch. It may be a retry after derivation failed.

        Returns:
            The total stay count of the timelines that were derived for this write.
        """
        stay_count = self._derive_timelines(batch_id, users if batch_id is None else None)
        if not self.is_scheduled:
            self._finish_pending_work()
        status = self._database.get_status()
        if snapshots.is_snapshot_due(status) and snapshots.acquire_lease(self._database):
            if status.rows_written < MIN_ROWS_FOR_ASYNC_SNAPSHOT:
                self.save_snapshot()
            else:
                future = self._snapshot_executor.submit(self.save_snapshot)
                future.add_done_callback(partial(log_future_exception, "Saving the snapshot"))
        return stay_count

    def has_stalled_derivation(self) -> bool:
        """Return whether any dirty marker has persisted since the previous call, or exists at the first."""
        with self._database.begin_read() as connection:
            markers = set(timeline.read_dirty_markers(connection))
        previous_markers, self._previous_markers = self._previous_markers, markers
        return bool(markers if previous_markers is None else markers & previous_markers)

    def save_snapshot(self) -> None:
        status = self._database.get_status()
        with self._read_index() as visit_index:
            snapshot = create_snapshot(visit_index, status)
        try:
            snapshots.save_snapshot(self._database, snapshot)
        except WorkspaceError as error:  # The snapshot is a cache, so the write that caused it succeeds.
            log_exception("Saving the snapshot", error)

    def close(self) -> None:
        self._snapshot_executor.shutdown()

    def _finish_pending_work(self) -> None:
        """Derive timelines that interrupted writes left dirty. Apply retention once per daily cutoff."""
        with self._database.begin_read() as connection:
            markers, cutoff = timeline.read_dirty_markers(connection), read_retention_cutoff(connection)
        if markers:
            self._derive_timelines()
        if cutoff not in (None, self._applied_cutoff):
            self.retention.apply()
            self._applied_cutoff = cutoff
