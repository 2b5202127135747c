"""Reading of stored rows as data frames, for one user or, with `user=None`, for all."""

import json
from typing import Any

import polars as pl
from sqlalchemy import Connection, Select, Table, func, select, union

from sojourn.core.categories import is_residential_category
from sojourn.core.errors import NotFoundError
from sojourn.core.tables import HIDDEN_PINS, INSTANT_DTYPE
from sojourn.storage import hidden_pins, schema
from sojourn.storage.batches import select_published
from sojourn.storage.change_log import ROWS_PER_READ
from sojourn.storage.timeline_rows import DERIVED_VISIT_KIND

ALTERNATIVES_DTYPE = pl.List(pl.Struct({"place": pl.String, "confidence": pl.Float64}))

TimeRange = tuple[int, int]
FULL_TIME_RANGE = 0, 2**62

_POLARS_DTYPES = {int: pl.Int64, float: pl.Float64, str: pl.String, bool: pl.Boolean}


def _read_frame(connection: Connection, query: Select[Any], table: Table, user: str | None) -> pl.DataFrame:
    rows = connection.execute(query if user is None else query.where(table.c.user == user))
    types = {column.name: _POLARS_DTYPES[column.type.python_type] for column in query.selected_columns}
    # Converting all rows to tuples at once would take ten times the frame's memory.
    frames = (
        pl.DataFrame(list(map(tuple, chunk)), types, orient="row") for chunk in rows.partitions(ROWS_PER_READ)
    )
    return pl.concat([pl.DataFrame(schema=types), *frames])


def serialize_alternatives(alternatives: list[tuple[str, float]]) -> str:
    return json.dumps([{"place": place, "confidence": confidence} for place, confidence in alternatives])


def read_stay_rows(
    connection: Connection, user: str | None, time_range: TimeRange = FULL_TIME_RANGE
) -> pl.DataFrame:
    """Read the stays that overlap `time_range`, whose bounds are inclusive."""
    query = select(schema.stays).where(
        schema.stays.c.end >= time_range[0], schema.stays.c.start <= time_range[1]
    )
    stays = _read_frame(connection, query, schema.stays, user).sort("user", "start")
    return stays.with_columns(pl.col("alternatives").str.json_decode(ALTERNATIVES_DTYPE))


def read_visit_rows(
    connection: Connection, user: str | None, time_range: TimeRange = FULL_TIME_RANGE
) -> pl.DataFrame:
    """Read the visits in `time_range`. Derived visits include the match details of their stays."""
    columns = schema.visits.c["user", "place", "time", "kind", "duration"]
    query = select_published(schema.visits, *columns).where(schema.visits.c.time.between(*time_range))
    visits = _read_frame(connection, query, schema.visits, user)
    stay_columns = ("visit", "source", "confidence", "alternatives", "label")
    stays = read_stay_rows(connection, user, time_range).select(
        "user", *stay_columns, time="start", kind=pl.lit(DERIVED_VISIT_KIND)
    )
    key = ["user", "time", "place", "kind"]
    joined = visits.unique(key).join(stays, on=["user", "time", "kind"], how="left").sort(key)
    return joined.with_columns(
        pl.col("time").cast(INSTANT_DTYPE),
        pl.col("duration").cast(pl.Duration("us")),
        pl.col("kind").replace(DERIVED_VISIT_KIND, "visit"),
    )


def read_private_visit_keys(connection: Connection, user: str | None) -> pl.DataFrame:
    """Read the user, place and time of each visit with `private` set or a residential category."""
    columns = schema.visits.c
    query = select_published(schema.visits, *columns["user", "place", "time", "category", "private"])
    rows = _read_frame(
        connection, query.where(columns.private | columns.category.is_not(None)), schema.visits, user
    )
    residential = list(filter(is_residential_category, rows["category"].drop_nulls().unique()))
    rows = rows.filter(pl.col("private") | pl.col("category").is_in(residential))
    return rows.select("user", "place", pl.col("time").cast(INSTANT_DTYPE)).unique()


def read_friend_rows(connection: Connection, user: str | None) -> pl.DataFrame:
    pairs = _read_frame(
        connection,
        select_published(schema.friends, *schema.friends.c["user", "friend"]),
        schema.friends,
        None,
    )
    pairs = pairs if user is None else pairs.filter(pl.any_horizontal(pl.all() == user))
    return pairs.unique().sort("user", "friend")


def read_correction_rows(connection: Connection, user: str | None) -> pl.DataFrame:
    rows = _read_frame(connection, select(schema.corrections), schema.corrections, user).sort("user", "id")
    place = pl.col("place")
    return rows.select(
        "user", pl.col("start", "end").cast(INSTANT_DTYPE), place.replace("", None), deleted=place.is_null()
    )


def read_feedback_rows(connection: Connection, user: str | None) -> pl.DataFrame:
    """Read the impressions without their source users."""
    table = schema.suggestions
    query = select(*table.c["user", "time", "category", "accepted", "last_visit"])
    rows = _read_frame(connection, query.where(table.c.recommender == ""), table, user).sort(pl.all())
    return rows.with_columns(
        pl.col("time").cast(INSTANT_DTYPE), pl.col("last_visit").replace(0, None).cast(INSTANT_DTYPE)
    )


def read_hidden_pin_rows(connection: Connection, user: str | None) -> pl.DataFrame:
    """Read hidden pins. A personal place whose id changed also appears under the id in exported visits."""
    rows = [(*pair, True) for pair in sorted(set(hidden_pins.read_hidden_pins(connection, user)))]
    return pl.DataFrame(rows, HIDDEN_PINS.columns, orient="row")


STORED_TABLE_READERS = {
    "friends": read_friend_rows,
    "corrections": read_correction_rows,
    "feedback": read_feedback_rows,
    "hidden_pins": read_hidden_pin_rows,
}


def has_user(connection: Connection, user: str) -> bool:
    columns = (schema.visits.c.user, schema.tracks.c.user, schema.friends.c.user, schema.friends.c.friend)
    user_queries = [select_published(column.table, column) for column in columns]
    user_queries += [select(table.c.user) for table in (schema.stays, schema.suggestions, schema.hidden_pins)]
    return any(
        connection.scalar(query.where(query.selected_columns[0] == user).limit(1)) for query in user_queries
    )


def require_user(connection: Connection, user: str) -> None:
    if not has_user(connection, user):
        raise NotFoundError(f"The workspace has no user '{user}'.", "user")


def list_tracked_users(connection: Connection) -> list[str]:
    """List the users with fixes or stays, including those whose fixes have all expired."""
    users_with_fixes = select_published(schema.tracks, schema.tracks.c.user)
    return list(connection.scalars(union(users_with_fixes, select(schema.stays.c.user))))


def count_fixes_and_stays(connection: Connection) -> dict[str, int]:
    fix_count = connection.scalar(select_published(schema.tracks, func.sum(schema.tracks.c.fix_count)))
    return {
        "fixes": fix_count or 0,
        "stays": connection.scalar(select(func.count()).select_from(schema.stays)) or 0,
    }
