"""Adds, corrects and deletes rows, and then runs maintenance."""

from dataclasses import replace
from typing import Any

import polars as pl

from sojourn import timeline
from sojourn.core import local_time, tables
from sojourn.core.errors import InputError
from sojourn.core.reports import Reports
from sojourn.execution.executors import ClusterTarget
from sojourn.execution.shuffle import Shuffle
from sojourn.io.options import ReadOptions
from sojourn.io.reading import Data
from sojourn.io.table_validation import validate_frame
from sojourn.storage import inserts, snapshots
from sojourn.storage.batches import delete_abandoned_batches, open_batch
from sojourn.storage.data_version import record_import
from sojourn.workspace import erasure
from sojourn.workspace.import_batch import Imported, store_data
from sojourn.workspace.queries import lookup
from sojourn.workspace.runtime import WorkspaceRuntime


def add_data(
    runtime: WorkspaceRuntime,
    data: Data,
    spool: Shuffle | None,
    cluster: ClusterTarget,
    *,
    close_missing: bool,
    timezone: str | None,
) -> Imported:
    """Import `data`. With a `spool`, the tables were validated when read, and are not validated again."""
    if spool is None:
        rows = {
            name: validate_frame(getattr(data, name), table, {})[0] for name, table in tables.TABLES.items()
        }
        data = Data(**rows, report=data.report)
    delete_abandoned_batches(runtime.database)
    # Open the executor first, so that nothing is stored if the cluster is unusable.
    with timeline.open_timeline_executor(cluster) as executor, snapshots.hold_lease(runtime.database):
        imported, _ = store_data(
            runtime.database, data, spool, close_missing=close_missing, timezone=timezone
        )
        record_import(runtime.database)  # Invalidates the results that servers cache.
        return replace(imported, stays=runtime.maintenance.run_maintenance(executor))


def add_frame(
    runtime: WorkspaceRuntime,
    frame: Any,
    table: tables.TableSchema,
    options: ReadOptions,
    close_missing: bool = False,
) -> Imported:
    rows, report = validate_frame(frame, table, options)
    data = Data(**{table.name: rows}, report=Reports([report]))
    return _add_rows(runtime, data, options.get("timezone"), close_missing)


def add_own_visits(runtime: WorkspaceRuntime, visits: Any) -> Imported:
    rows, report = validate_frame(visits, tables.VISITS, {})
    if (user_count := rows["user"].n_unique()) > 1:
        raise InputError(
            f"All visits must have the same `user`, but there are {user_count} users.", field="user"
        )
    with runtime.read_index() as visit_index:
        rows = lookup.scope_visits_to_user(visit_index, rows) if len(rows) else rows
    return _add_rows(runtime, Data(visits=rows, report=Reports([report])))


def _add_rows(
    runtime: WorkspaceRuntime, data: Data, zone_name: str | None = None, close_missing: bool = False
) -> Imported:
    imported, batch_id = store_data(
        runtime.database, data, None, close_missing=close_missing, timezone=zone_name
    )
    users = {*data.fixes["user"], *data.visits["user"]} if batch_id is None else ()
    return replace(imported, stays=runtime.maintenance.finish_write(batch_id, users))


def correct_visit(runtime: WorkspaceRuntime, visit: str, place: str | None, user: str | None) -> None:
    """Correct or delete a derived visit. `place` and `user` are as in `timeline.add_corrections`."""
    with open_batch(runtime.database) as batch:
        timeline.add_corrections(batch, runtime.read_index, [visit], place, user)
    runtime.maintenance.finish_write(batch.id)


def delete_visits(runtime: WorkspaceRuntime, rows: pl.DataFrame) -> int:
    """Delete check-ins and the stays that the visits came from, atomically. Return the visit count."""
    stay_ids, derived_count = timeline.find_source_stays(runtime.database, rows)
    with runtime.read_index() as visit_index:
        private_places = set(erasure.list_private_catalogue_places(visit_index))
    deleted_counts: list[int] = []
    with open_batch(runtime.database) as batch:
        timeline.add_corrections(batch, runtime.read_index, stay_ids, None)
        inserts.delete_visits(batch, rows, private_places, deleted_counts)
    runtime.maintenance.finish_write(batch.id)
    return derived_count + sum(deleted_counts)


def set_timezone(runtime: WorkspaceRuntime, timezone: str) -> None:
    if (zone_name := local_time.get_timezone(timezone).key) != runtime.database.get_status().timezone:
        with open_batch(runtime.database) as batch:
            inserts.set_timezone(batch, zone_name)
        runtime.maintenance.save_snapshot()
