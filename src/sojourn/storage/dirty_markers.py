"""Markers on the users whose stays or visits must be derived again.

A marker is inserted in the transaction that publishes its cause, and deleted in the one that stores the
result. A crash in between loses nothing, and a result is discarded if a newer marker exists by then.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Select, bindparam, func, insert, literal, or_, select

from sojourn.core.spatial_grid import SpatialGrid
from sojourn.storage.batches import iter_chunks
from sojourn.storage.schema import changes, stale, stays, tracks

# A cell of about 1 km exceeds the match distance up to latitude 82. `stays.cell` stores these cell ids, so
# changing the grid needs a migration.
STAY_GRID = SpatialGrid(rows_per_degree=100, columns_per_degree=100)
CELLS_PER_QUERY = 10_000


class DirtyMarker(NamedTuple):
    user: str
    id: int  # The id of the user's latest marker.
    needs_detection: bool  # True if fixes changed, and False if only the inputs of matching did.


def _build_marker_insert(users: Select[Any], *, needs_detection: bool) -> Any:
    rows = users.distinct().add_columns(
        bindparam("batch_id", type_=stale.c.batch.type), literal(int(needs_detection))
    )
    return insert(stale).from_select(["user", "batch", "detect"], rows)


_MARK_NEW_FIXES_STATEMENT = _build_marker_insert(
    select(tracks.c.user).where(tracks.c.batch == bindparam("batch_id")), needs_detection=True
)
_IS_TRACKED_CONDITION = or_(
    *(select(table.c.user).where(table.c.user == changes.c.user).exists() for table in (tracks, stays))
)
_MARK_NEW_CHECK_INS_STATEMENT = _build_marker_insert(
    select(changes.c.user).where(changes.c.batch == bindparam("batch_id"), _IS_TRACKED_CONDITION),
    needs_detection=False,
)
_MARK_BY_CELL_STATEMENT = _build_marker_insert(
    select(stays.c.user).where(stays.c.cell.in_(bindparam("cells", expanding=True))), needs_detection=False
)
_MARK_BY_PLACE_STATEMENT = _build_marker_insert(
    select(stays.c.user).where(stays.c.place.in_(bindparam("places", expanding=True))), needs_detection=False
)
_MARK_PENDING_USERS_STATEMENT = _build_marker_insert(select(stale.c.user), needs_detection=False)
_MARKERS_QUERY = select(stale.c.user, func.max(stale.c.id), func.max(stale.c.detect)).group_by(stale.c.user)


def mark_new_fixes(connection: Connection, batch_id: int) -> int:
    connection.execute(_MARK_NEW_FIXES_STATEMENT, {"batch_id": batch_id})
    return 0


def mark_new_check_ins(connection: Connection, batch_id: int) -> int:
    connection.execute(_MARK_NEW_CHECK_INS_STATEMENT, {"batch_id": batch_id})
    return 0


def mark_nearby_users(
    cells: NDArray[np.int64], places: list[str], connection: Connection, batch_id: int
) -> int:
    """Mark the users with stays in `cells` or at `places`, and dirty users, whose stays are not known yet."""
    connection.execute(_MARK_PENDING_USERS_STATEMENT, {"batch_id": batch_id})
    for chunk in iter_chunks(CELLS_PER_QUERY, cells.tolist()):
        connection.execute(_MARK_BY_CELL_STATEMENT, {"batch_id": batch_id, "cells": chunk})
    for chunk in iter_chunks(CELLS_PER_QUERY, places):
        connection.execute(_MARK_BY_PLACE_STATEMENT, {"batch_id": batch_id, "places": chunk})
    return 0


def list_dirty_users(
    connection: Connection, batch_id: int | None, users: Collection[str] | None = None
) -> list[str]:
    """List the dirty users that are in `users`, or else that `batch_id` marked, or else all of them."""
    query = select(stale.c.user).distinct().order_by(stale.c.user)
    if users is not None:
        return [user for user in connection.scalars(query) if user in users]
    return list(connection.scalars(query if batch_id is None else query.where(stale.c.batch == batch_id)))


def read_markers(connection: Connection, users: Collection[str]) -> list[DirtyMarker]:
    return [
        DirtyMarker(user, marker_id, bool(needs_detection))
        for user, marker_id, needs_detection in connection.execute(
            _MARKERS_QUERY.where(stale.c.user.in_(users))
        )
    ]
