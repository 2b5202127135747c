"""Users' corrections of the visits that were derived from their stays."""

import json
from typing import Any

import polars as pl
from sqlalchemy import Connection, Select, bindparam, select

from sojourn.core.errors import InputError, NotFoundError
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import NO_INDEX
from sojourn.mobility.matching import MAX_CHECK_IN_LEAD_TIME
from sojourn.storage import schema, timeline_rows, tombstones
from sojourn.storage.batches import Batch, iter_chunks
from sojourn.storage.database import Database
from sojourn.timeline.refresh import IndexProvider

IDS_PER_QUERY = 10_000


def find_source_stays(database: Database, visits: pl.DataFrame) -> tuple[list[str], int]:
    """Find the stays that `visits` were derived from or, for check-ins, are matched to.

    Returns:
        The visit ids of those stays, and how many of them have a derived visit.
    """
    stays, start = schema.stays.c, pl.col("time").to_physical()
    spans = visits.filter(kind="visit").select(
        "user", "place", first=start, last=start + pl.col("duration").to_physical().fill_null(0)
    )
    is_derived_visit = (stays.start == bindparam("first")) & (stays.source != "check-in")
    matches_check_in = (
        (stays.source == "check-in")
        & (stays.end >= bindparam("first"))
        & (stays.start - MAX_CHECK_IN_LEAD_TIME <= bindparam("last"))
    )
    query = select(stays.visit, stays.source).where(
        stays.user == bindparam("user"),
        stays.place == bindparam("place"),
        is_derived_visit | matches_check_in,
    )
    with database.begin_read() as connection:
        source_by_visit = {
            row.visit: row.source for span in spans.to_dicts() for row in connection.execute(query, span)
        }
    return list(source_by_visit), sum(source != "check-in" for source in source_by_visit.values())


def _select_stays_by_visit_id(visits: list[str]) -> Select[Any]:
    return select(schema.stays).where(schema.stays.c.visit.in_(visits))


def add_corrections(
    batch: Batch, read_index: IndexProvider, visits: list[str], place: str | None, user: str | None = None
) -> None:
    """Validate corrections, and store them when `batch` is published.

    Args:
        batch: The batch that publishes the corrections.
        read_index: Opens the current visit index.
        visits: The ids of the visits to correct.
        place: The correct place, "" for no catalogue place, or None to delete the visits.
        user: If given, other users' visits are treated as unknown.
    """
    if not visits:
        return
    database = batch.database
    erasures = database.get_status().erasures
    with database.begin_read() as connection:
        stays = [
            stay
            for id_chunk in iter_chunks(IDS_PER_QUERY, visits)
            for stay in connection.execute(_select_stays_by_visit_id(id_chunk))
            if user in (None, stay.user)
        ]
    for unknown_id in set(visits) - {stay.visit for stay in stays}:
        raise NotFoundError(
            f"There is no visit '{unknown_id}'. Use an id from the user's list of visits.", "visit"
        )
    with read_index() as visit_index:
        for stay in stays:
            if (
                place
                and not _is_place_visible_to_user(visit_index, stay.user, place)
                and all(alternative["place"] != place for alternative in json.loads(stay.alternatives))
            ):
                raise InputError(
                    f"There is no place '{place}' that is visible to this user. "
                    "Use a public or visited place, or one of the visit's alternatives.",
                    "place",
                )

    def store_corrections(connection: Connection, batch_id: int) -> int:
        tombstones.raise_if_erased_since(connection, erasures, "user", (stay.user for stay in stays))
        rows = [(stay.user, stay.start, stay.end, place) for stay in stays]
        return timeline_rows.add_corrections(rows, connection, batch_id)

    batch.add_publish_hook(store_corrections)


def _is_place_visible_to_user(visit_index: VisitIndex, user: str, place: str) -> bool:
    """Return False both for another user's private place and for an unknown one."""
    place_index, user_index = visit_index.places.ids.get_index(place), visit_index.users.get_index(user)
    return place_index != NO_INDEX and (
        visit_index.is_public_place(place_index)
        or (user_index != NO_INDEX and place_index in visit_index.visits[user_index]["place"])
    )
