"""Reading of the inputs of a user's timeline, and replacement of its derived stays and visits."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, Table, bindparam, delete, insert, select, update

from sojourn.mobility.matching import CandidatePlace, CheckIn, Correction
from sojourn.mobility.trajectory import STAY_DTYPE, StayArray
from sojourn.storage import schema
from sojourn.storage.backend import Backend
from sojourn.storage.batches import select_published
from sojourn.storage.dirty_markers import DirtyMarker, read_markers

DERIVED_VISIT_KIND = "stay"  # The `visits.kind` of visits that are derived from stays.

STAY_FIELDS = ("start", "end", "lat", "lon", "fix_count", "silent", "accuracy_m", "open")
STAY_COLUMNS = (
    *STAY_FIELDS,
    "cell",
    "visit",
    "place",
    "source",
    "confidence",
    "alternatives",
    "label",
    "frozen",
)
VISIT_COLUMNS = ("time", "place", "duration", "lat", "lon", "name", "category")

Rows = list[tuple[Any, ...]]


class Timeline(NamedTuple):
    marker: DirtyMarker
    stays: Rows  # In the order of `STAY_COLUMNS`.
    visits: Rows  # In the order of `VISIT_COLUMNS`.


class FrozenMatch(NamedTuple):
    """The match of a stay whose fixes have been deleted."""

    start: int
    place: str | None
    source: str
    confidence: float
    alternatives: str


def _select_for_user(table: Table, *column_names: str) -> Any:
    return select(*table.c[column_names]).where(table.c.user == bindparam("user"))


_STAYS_QUERY = _select_for_user(schema.stays, *STAY_FIELDS).order_by(schema.stays.c.start)
_FROZEN_STAYS_QUERY = _STAYS_QUERY.where(schema.stays.c.frozen)
_FROZEN_MATCHES_QUERY = _select_for_user(schema.stays, *FrozenMatch._fields).where(schema.stays.c.frozen)
_CORRECTIONS_QUERY = _select_for_user(schema.corrections, "start", "end", "place").order_by(
    schema.corrections.c.id
)
_CHECK_INS_QUERY = (
    select_published(schema.visits, *schema.visits.c["time", "place", "lat", "lon", "duration", "category"])
    .where(schema.visits.c.user == bindparam("user"), schema.visits.c.kind == "visit")
    .order_by(schema.visits.c.time, schema.visits.c.place)
)


def read_stays(connection: Connection, user: str, *, only_frozen: bool = False) -> StayArray:
    rows = connection.execute(_FROZEN_STAYS_QUERY if only_frozen else _STAYS_QUERY, {"user": user}).all()
    stays = np.zeros(len(rows), STAY_DTYPE)
    for name, column in zip(STAY_FIELDS, zip(*rows, strict=True), strict=False):
        stays[name] = np.array(column, STAY_DTYPE[name])
    return stays


def read_frozen_matches(connection: Connection, user: str) -> list[FrozenMatch]:
    return [FrozenMatch(*row) for row in connection.execute(_FROZEN_MATCHES_QUERY, {"user": user})]


def read_corrections(connection: Connection, user: str) -> list[Correction]:
    return [Correction(*row) for row in connection.execute(_CORRECTIONS_QUERY, {"user": user})]


def read_check_ins(connection: Connection, user: str) -> tuple[list[CheckIn], dict[str, CandidatePlace]]:
    """Read the user's check-ins in time order, and the places for which they give a position."""
    rows = connection.execute(_CHECK_INS_QUERY, {"user": user}).all()
    candidates = {
        place: CandidatePlace(place, lat, lon, category)
        for _, place, lat, lon, _, category in reversed(rows)
        if lat is not None
    }
    return [
        CheckIn(time, place, lat, lon, duration) for time, place, lat, lon, duration, _ in rows
    ], candidates


def freeze_stays_before(connection: Connection, users: list[str], cutoff_time: int) -> None:
    """Freeze the stays that start before `cutoff_time`, whose fixes are about to be deleted."""
    stays = schema.stays.c
    conditions = stays.user.in_(users), stays.start < cutoff_time, ~stays.frozen
    connection.execute(update(schema.stays).where(*conditions).values(frozen=True))


def store_timelines(
    backend: Backend, timelines: Sequence[Timeline], connection: Connection, batch_id: int
) -> int:
    """Write the changed rows of each timeline whose marker is still the user's latest.

    Returns:
        The number of deleted and inserted visits.
    """
    current_markers = set(read_markers(connection, [timeline.marker.user for timeline in timelines]))
    current_timelines = {
        timeline.marker.user: timeline for timeline in timelines if timeline.marker in current_markers
    }
    connection.execute(delete(schema.stale).where(schema.stale.c.user.in_(current_timelines)))
    stays, visits = (
        {user: getattr(timeline, field) for user, timeline in current_timelines.items()}
        for field in ("stays", "visits")
    )
    _replace_user_rows(backend, connection, schema.stays, STAY_COLUMNS, stays, {})
    deleted_rows, inserted_rows = _replace_user_rows(
        backend,
        connection,
        schema.visits,
        VISIT_COLUMNS,
        visits,
        {"kind": DERIVED_VISIT_KIND, "batch": batch_id},
    )
    latest_first = sorted(deleted_rows + inserted_rows, key=itemgetter(1), reverse=True)
    earliest_times = {user: time for user, time, *_ in latest_first}
    changes = [(batch_id, user, since) for user, since in earliest_times.items()]
    backend.insert_rows(connection, schema.changes, ("batch", "user", "since"), changes)
    return len(deleted_rows) + len(inserted_rows)


def _replace_user_rows(
    backend: Backend,
    connection: Connection,
    table: Table,
    column_names: Sequence[str],
    rows_by_user: dict[str, Rows],
    constants: dict[str, Any],
) -> tuple[Rows, Rows]:
    """Replace each user's rows, writing only the differences. `column_names[0]` is unique per user.

    Returns:
        The deleted rows and the inserted rows, each prefixed with its user.
    """
    kind_conditions = [table.c.kind == DERIVED_VISIT_KIND] if "kind" in constants else []
    query = select(*table.c["user", *column_names]).where(table.c.user.in_(rows_by_user), *kind_conditions)
    stored_rows = set(map(tuple, connection.execute(query)))
    rows = [(user, *row) for user, user_rows in rows_by_user.items() for row in user_rows]
    deleted_rows, inserted_rows = (
        list(stored_rows.difference(rows)),
        [row for row in rows if row not in stored_rows],
    )
    if deleted_rows:
        key_conditions = table.c.user == bindparam("owner"), table.c[column_names[0]] == bindparam("key")
        connection.execute(
            delete(table).where(*key_conditions, *kind_conditions),
            [{"owner": row[0], "key": row[1]} for row in deleted_rows],
        )
    if inserted_rows:
        backend.insert_rows(
            connection,
            table,
            ("user", *column_names, *constants),
            [(*row, *constants.values()) for row in inserted_rows],
        )
    return deleted_rows, inserted_rows


def add_corrections(rows: Rows, connection: Connection, batch_id: int) -> int:
    """Store (user, start, end, place) rows. Skip a user whose rows equal their latest stored corrections."""
    for user, user_rows in groupby(sorted(rows, key=itemgetter(0)), itemgetter(0)):
        corrections, stored_corrections = (
            [Correction(*row[1:]) for row in user_rows],
            read_corrections(connection, user),
        )
        if stored_corrections[-len(corrections) :] != corrections:
            connection.execute(
                insert(schema.corrections),
                [{"user": user} | correction._asdict() for correction in corrections],
            )
            connection.execute(insert(schema.stale), {"user": user, "batch": batch_id, "detect": 0})
    return 0
