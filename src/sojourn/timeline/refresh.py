"""Reads the inputs of dirty users' timelines, derives the timelines on an executor, and stores them."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from functools import partial

from sqlalchemy import Connection

from sojourn.core import progress
from sojourn.core.errors import ClusterError
from sojourn.execution.executors import ClusterTarget, Executor, ThreadExecutor, open_executor
from sojourn.execution.transport import DataHandle, Transport, consume_handle
from sojourn.index.visit_index import VisitIndex
from sojourn.mobility.detectors import DetectorBuffers
from sojourn.storage import dirty_markers, timeline_rows
from sojourn.storage.batches import iter_chunks, open_batch
from sojourn.storage.database import Database
from sojourn.storage.dirty_markers import DirtyMarker
from sojourn.storage.trajectories import read_trajectory
from sojourn.timeline import serialization
from sojourn.timeline.catalogue import Catalogue
from sojourn.timeline.derivation import EMPTY_TRAJECTORY, TimelineInputs, build_timeline, detect_user_stays

USERS_PER_TASK = 200
FIXES_PER_TASK = 250_000
STAYS_PER_COMMIT = 5000
MAX_THREADS = 1  # Matching holds the GIL.

IndexProvider = Callable[[], AbstractContextManager[VisitIndex]]


def open_timeline_executor(cluster: ClusterTarget) -> AbstractContextManager[Executor]:
    return open_executor(cluster, most_threads=MAX_THREADS)


def refresh_timelines(
    database: Database,
    read_index: IndexProvider,
    batch_id: int | None = None,
    users: Collection[str] | None = None,
    executor: Executor | None = None,
) -> int:
    """Derive the timelines of dirty users, and return their total stay count.

    Args:
        database: The workspace's database.
        read_index: Opens the current visit index.
        batch_id: If given, only the users that this batch marked as dirty.
        users: If given, only these users. It overrides `batch_id`.
        executor: Runs the tasks. The default is one local thread.
    """
    with database.begin_read() as connection:
        markers = read_dirty_markers(connection, batch_id, users)
    stay_counts: dict[str, int] = {}
    while markers:
        # Read after the markers, so that any later catalogue change creates newer markers.
        with read_index() as visit_index:
            catalogue = Catalogue.from_places(visit_index.places)
        try:
            stay_counts |= _derive_and_store_timelines(
                database, markers, catalogue, executor or ThreadExecutor(MAX_THREADS)
            )
        except ClusterError as error:
            raise ClusterError(
                f"{error} The rows are stored. Import again to derive the remaining visits."
            ) from error
        with database.begin_read() as connection:  # Some users may have been marked again.
            markers = _read_sorted_markers(connection, [marker.user for marker in markers])
    return sum(stay_counts.values())


def read_dirty_markers(
    connection: Connection, batch_id: int | None = None, users: Collection[str] | None = None
) -> list[DirtyMarker]:
    """Read the markers of the users that `refresh_timelines` would derive, sorted by user."""
    return _read_sorted_markers(connection, dirty_markers.list_dirty_users(connection, batch_id, users))


def _read_sorted_markers(connection: Connection, users: list[str]) -> list[DirtyMarker]:
    chunks = iter_chunks(USERS_PER_TASK, users)
    return sorted(marker for chunk in chunks for marker in dirty_markers.read_markers(connection, chunk))


def _derive_and_store_timelines(
    database: Database, markers: list[DirtyMarker], catalogue: Catalogue, executor: Executor
) -> dict[str, int]:
    transport, stay_counts = executor.transport, dict[str, int]()
    catalogue_handle = transport.send_value(catalogue, serialization.CATALOGUE_CODEC)
    tasks = (
        partial(
            derive_timeline_group,
            transport.send_value(group, serialization.INPUTS_CODEC),
            catalogue_handle,
            transport,
        )
        for group in _read_input_groups(database, markers)
    )
    with progress.track_step("Turning fixes into visits", len(markers)) as advance:
        for input_handle, output_handle in executor.run_tasks(tasks):
            input_handle.release_value()
            timelines = consume_handle(output_handle)
            _commit_timelines(database, timelines)
            stay_counts |= {timeline.marker.user: len(timeline.stays) for timeline in timelines}
            advance(len(timelines))
    return stay_counts


def _read_input_groups(database: Database, markers: list[DirtyMarker]) -> Iterator[list[TimelineInputs]]:
    """Yield the inputs of each task, skipping users who were derived, marked again or erased meanwhile."""
    marker_index = 0
    while marker_index < len(markers):
        group: list[TimelineInputs] = []
        next_markers, fix_count, stay_count = markers[marker_index : marker_index + USERS_PER_TASK], 0, 0
        with database.begin_read() as connection:
            current_markers = set(
                dirty_markers.read_markers(connection, [marker.user for marker in next_markers])
            )
            for marker in next_markers:
                marker_index += 1
                if marker in current_markers:
                    group.append(inputs := _read_inputs(connection, marker))
                    fix_count, stay_count = (
                        fix_count + len(inputs.trajectory.time),
                        stay_count + len(inputs.stays),
                    )
                if fix_count >= FIXES_PER_TASK or stay_count >= STAYS_PER_COMMIT:
                    break
        if group:
            yield group


def _read_inputs(connection: Connection, marker: DirtyMarker) -> TimelineInputs:
    user = marker.user
    return TimelineInputs(
        marker,
        read_trajectory(connection, user) if marker.needs_detection else EMPTY_TRAJECTORY,
        timeline_rows.read_stays(connection, user, only_frozen=marker.needs_detection),
        *timeline_rows.read_check_ins(connection, user),
        timeline_rows.read_corrections(connection, user),
        timeline_rows.read_frozen_matches(connection, user),
    )


def derive_timeline_group(
    input_handle: DataHandle[list[TimelineInputs]],
    catalogue_handle: DataHandle[Catalogue],
    transport: Transport,
) -> tuple[DataHandle[list[TimelineInputs]], DataHandle[list[timeline_rows.Timeline]]]:
    """Run one task, without a database. Return the input handle, for release, and the output handle."""
    buffers, catalogue = DetectorBuffers(), catalogue_handle.load_cached_value()
    timelines = [
        build_timeline(inputs, detect_user_stays(inputs, buffers), catalogue)
        for inputs in input_handle.load_value()
    ]
    return input_handle, transport.send_value(timelines, serialization.TIMELINES_CODEC)


def _commit_timelines(database: Database, timelines: list[timeline_rows.Timeline]) -> None:
    """Store `timelines` in small batches, so that the write lock is held only briefly."""
    pending_timelines, stay_count = [], 0
    for timeline_count, timeline in enumerate(timelines, 1):
        pending_timelines.append(timeline)
        stay_count += len(timeline.stays)
        if stay_count >= STAYS_PER_COMMIT or timeline_count == len(timelines):
            with open_batch(database) as batch:
                batch.add_publish_hook(
                    partial(timeline_rows.store_timelines, database.backend, pending_timelines)
                )
            pending_timelines, stay_count = [], 0
