"""Erases a user from the database, the index and the models, and rejects erased data in later imports."""

from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection

from sojourn.core import progress, tables
from sojourn.core.errors import NotFoundError, WorkspaceError
from sojourn.core.reports import Reports
from sojourn.index import user_removal
from sojourn.index.index_updater import IndexUpdater, apply_change_log, create_snapshot
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import compute_id_hashes
from sojourn.io.reading import Data
from sojourn.recommenders.erasure import Erasure
from sojourn.storage import erasure, queries, snapshots, tombstones
from sojourn.storage.database import Database, read_status
from sojourn.workspace.model_store import erase_from_models

ERASED_USER_REASON = "of someone who was forgotten"


def erase_user(database: Database, user: str) -> bool:
    """Erase `user`, and return whether they had any rows. A repeated erasure returns False."""
    with progress.track_step("Erasing the user"):
        # Load the index before taking the write lock, so that only recent changes are read under it.
        visit_index = IndexUpdater(database).get_index(database.get_status())
        with database.begin_write() as connection:
            has_rows = erasure.has_user_rows(connection, user)
            if has_rows:
                _erase_user_data(connection, apply_change_log(connection, visit_index), user)
            elif not tombstones.read_tombstone_times(connection, "user", [user]):
                raise NotFoundError(f"The workspace has no user '{user}', so nothing was erased.", "user")
        try:
            database.purge_deleted_rows()
        except WorkspaceError as error:
            raise type(error)(
                f"The user is erased, but the freed bytes were not purged. Repeat the erasure. {error}"
            ) from error
    return has_rows


def lift_tombstone(database: Database, user: str) -> None:
    with database.begin_write() as connection:
        if not tombstones.delete_user_tombstones(connection, user):
            raise NotFoundError(
                f"The user '{user}' was not erased, so there is no tombstone to lift.", "user"
            )


def list_private_catalogue_places(visit_index: VisitIndex) -> list[str]:
    places = visit_index.places
    indices = np.flatnonzero(places.records["listed"] & places.records["private"]).astype(np.int32)
    return [places.ids.ids[index] for index in indices[places.is_private_in_catalogue(indices)].tolist()]


def _erase_user_data(connection: Connection, visit_index: VisitIndex, user: str) -> None:
    place_indices = visit_index.get_user_places(visit_index.get_user_index(user))
    uncatalogued_indices = place_indices[~visit_index.places.records["listed"][place_indices]]
    uncatalogued_places = [visit_index.places.ids.ids[index] for index in uncatalogued_indices.tolist()]
    places = erasure.erase_user_rows(
        connection, user, uncatalogued_places, list_private_catalogue_places(visit_index)
    )
    visit_index = user_removal.remove_user(visit_index, user, places)
    erase_from_models(
        connection,
        Erasure({"user": compute_id_hashes([user]), "place": compute_id_hashes(places)}, visit_index),
    )
    # A new snapshot lets running servers reload, instead of rebuild, the index.
    snapshots.replace_all_snapshots(connection, create_snapshot(visit_index, read_status(connection)))


def filter_erased_data(connection: Connection, data: Data) -> Data:
    """Reject the rows that match a tombstone. Rows dated after the erasure of their user are accepted."""
    filtered_tables: dict[str, Any] = {
        name: filter_erased_rows(connection, getattr(data, name), name, data.report)
        for name in ("visits", "fixes", "corrections")
    }
    erased_users = tombstones.read_tombstone_times(
        connection, "user", [*data.friends["user"], *data.friends["friend"]]
    )
    absent_users = [user for user in erased_users if not queries.has_user(connection, user)]
    friendship_ids = pl.Series(
        starmap(tombstones.get_friendship_id, data.friends.iter_rows()), dtype=pl.String
    )
    was_erased = friendship_ids.is_in(
        list(tombstones.read_tombstone_times(connection, "friendship", friendship_ids))
    )
    places = list(tombstones.read_tombstone_times(connection, "place", data.places["place"]))
    return replace(
        data,
        **filtered_tables,
        friends=_reject_rows(
            data.friends,
            pl.any_horizontal(pl.all().is_in(absent_users)) | was_erased,
            tables.FRIENDS.name,
            data.report,
        ),
        places=_reject_rows(data.places, pl.col("place").is_in(places), tables.PLACES.name, data.report),
    )


def filter_erased_rows(
    connection: Connection, rows: pl.DataFrame, table: str, reports: Reports
) -> pl.DataFrame:
    if not (erasure_times := tombstones.read_tombstone_times(connection, "user", rows["user"].unique())):
        return rows
    time = pl.col("start" if table == tables.CORRECTIONS.name else "time").to_physical()
    return _reject_rows(
        rows, time <= pl.col("user").replace_strict(erasure_times, default=None), table, reports
    )


def _reject_rows(rows: pl.DataFrame, condition: pl.Expr, table: str, reports: Reports) -> pl.DataFrame:
    remaining_rows = rows.remove(condition)
    unreported_count = len(rows) - len(remaining_rows)
    for report in reports:
        rejected_count = min(unreported_count, report.kept) * (report.table == table)
        report.record_rejection(ERASED_USER_REASON, rejected_count)
        unreported_count -= rejected_count
    return remaining_rows
