"""Storage of fixes as compressed column chunks per user and week, at about four bytes per fix."""

import zlib
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, delete, func, select, update

from sojourn.core.local_time import WEEK_US
from sojourn.mobility.trajectory import Trajectory
from sojourn.storage import schema
from sojourn.storage.batches import Batch, iter_chunks, select_published

UNITS_PER_DEGREE = 1e7  # About a centimetre.
UNITS_PER_METRE = 10
USERS_PER_READ = 10_000
MAX_CHUNKS_PER_WEEK = 16

_STORED_COLUMN_NAMES = ["time", "lat", "lon", "accuracy_m"]
_CHUNKS_QUERY = select_published(schema.tracks, *schema.tracks.c["user", "week", "content"])
_EXISTING_CHUNKS_QUERY = _CHUNKS_QUERY.where(
    schema.tracks.c.user.in_(bindparam("users", expanding=True)),
    schema.tracks.c.week.in_(bindparam("weeks", expanding=True)),
)
_FIX_COUNT_QUERY = select_published(schema.tracks, func.sum(schema.tracks.c.fix_count)).where(
    schema.tracks.c.user == bindparam("user")
)
_USER_CHUNKS_QUERY = _CHUNKS_QUERY.where(schema.tracks.c.user == bindparam("user")).order_by(
    schema.tracks.c.week
)

# Shape (4, fix count), in the order of `_STORED_COLUMN_NAMES`. An unknown accuracy is -1.
FixColumns = NDArray[np.int64]


def _compress_columns(columns: FixColumns) -> bytes:
    """Apply delta, zigzag and byte-plane encoding, then zlib. Deltas are small, so most planes are zero."""
    deltas = np.diff(columns, prepend=0)
    zigzag = np.ascontiguousarray((deltas << 1) ^ (deltas >> 63), "<i8")
    return zlib.compress(zigzag.view(np.uint8).reshape(4, -1, 8).transpose(0, 2, 1).tobytes(), 1)


def _decompress_columns(content: bytes) -> FixColumns:
    planes = np.frombuffer(zlib.decompress(content), np.uint8).reshape(4, 8, -1)
    zigzag = np.ascontiguousarray(planes.transpose(0, 2, 1)).view("<i8")[..., 0]
    columns: FixColumns = np.cumsum((zigzag >> 1) ^ -(zigzag & 1), axis=1)
    return columns


def _build_chunk_row(columns: FixColumns) -> dict[str, Any]:
    return {"fix_count": columns.shape[1], "first": int(columns[0, 0]), "content": _compress_columns(columns)}


def _find_distinct_fixes(columns: FixColumns) -> NDArray[Any]:
    """Return the index of each distinct fix's first occurrence, sorted by time and then by other columns."""
    if (np.diff(columns[0]) > 0).all():
        return np.arange(columns.shape[1])
    order = np.lexsort(columns[::-1])
    return np.asarray(order[np.r_[True, np.diff(columns[:, order]).any(axis=0)]])


def add_fixes(batch: Batch, fixes: pl.DataFrame) -> int:
    """Add the fixes that are not stored yet, and return their count.

    Within a batch, all fixes of one user and week must be passed in a single call.
    """
    quantised_fixes = fixes.select(
        "user",
        pl.col("time").to_physical(),
        (pl.col("lat", "lon") * UNITS_PER_DEGREE).round().cast(pl.Int64),
        (pl.col("accuracy_m").clip(0, 1e8) * UNITS_PER_METRE).round().cast(pl.Int64).fill_null(-1),
        week=pl.col("time").to_physical() // WEEK_US,
    )
    groups = quantised_fixes.with_row_index().group_by("user", "week").agg("index")
    stored_chunks: dict[tuple[str, int], list[bytes]] = {}
    week_filter = {"weeks": groups["week"].unique().to_list()}
    for users in iter_chunks(USERS_PER_READ, groups["user"].unique().to_list()):
        with batch.database.begin_read() as connection:
            for user, week, content in connection.execute(
                _EXISTING_CHUNKS_QUERY, {"users": users, **week_filter}
            ):
                stored_chunks.setdefault((user, week), []).append(content)

    columns = np.stack([quantised_fixes[name].to_numpy() for name in _STORED_COLUMN_NAMES])[
        :, groups["index"].explode().to_numpy()
    ]
    group_columns = np.split(columns, groups["index"].list.len().cum_sum().to_list()[:-1], axis=1)
    chunks = []
    for (user, week), added_columns in zip(groups["user", "week"].rows(), group_columns, strict=True):
        combined = np.hstack([*map(_decompress_columns, stored_chunks.get((user, week), ())), added_columns])
        distinct_indices = _find_distinct_fixes(combined)
        new_indices = distinct_indices[distinct_indices >= combined.shape[1] - added_columns.shape[1]]
        if len(new_indices):
            chunks.append({"user": user, "week": week} | _build_chunk_row(combined[:, new_indices]))
    batch.add_rows(schema.tracks, pl.DataFrame(chunks))
    if fragmented_weeks := [
        key for key, contents in stored_chunks.items() if len(contents) >= MAX_CHUNKS_PER_WEEK
    ]:
        batch.add_publish_hook(partial(_merge_chunks, fragmented_weeks))
    if len(fixes) > USERS_PER_READ:
        batch.flush_rows()
    return sum(chunk["fix_count"] for chunk in chunks)


def _merge_chunks(user_weeks: list[tuple[str, int]], connection: Connection, _batch_id: int) -> int:
    """Merge each week's chunks. A phone that posts single fixes would otherwise create thousands a week."""
    table = schema.tracks
    for user, week in user_weeks:
        chunks = connection.execute(
            _USER_CHUNKS_QUERY.add_columns(table.c.batch).where(table.c.week == week), {"user": user}
        ).all()
        if chunks:
            columns = np.hstack([_decompress_columns(chunk.content) for chunk in chunks])
            columns = columns[:, _find_distinct_fixes(columns)]
            target_batch_id, *other_batch_ids = (chunk.batch for chunk in chunks)
            statement = update(table).values(_build_chunk_row(columns))
            connection.execute(statement.filter_by(user=user, week=week, batch=target_batch_id))
            connection.execute(
                delete(table).filter_by(user=user, week=week).where(table.c.batch.in_(other_batch_ids))
            )
    return 0


def list_users_with_fixes_before(connection: Connection, cutoff_time: int) -> list[str]:
    table = schema.tracks
    return list(
        connection.scalars(
            select_published(table, table.c.user).where(table.c.first < cutoff_time).distinct()
        )
    )


def delete_fixes_before(connection: Connection, users: list[str], cutoff_time: int) -> int:
    """Delete the fixes of `users` before `cutoff_time`, and return their count."""
    table, deleted_count = schema.tracks, 0
    expired_chunks = select_published(table, *table.c["user", "week", "batch", "fix_count"]).where(
        table.c.user.in_(users), table.c.first < cutoff_time
    )
    for user, week, batch_id, fix_count in connection.execute(expired_chunks).all():
        key, remaining_columns = {"user": user, "week": week, "batch": batch_id}, np.zeros((4, 0), np.int64)
        if week == cutoff_time // WEEK_US:
            columns = _decompress_columns(
                connection.execute(select(table.c.content).filter_by(**key)).scalar_one()
            )
            remaining_columns = columns[:, columns[0] >= cutoff_time]
        statement = (
            update(table).values(_build_chunk_row(remaining_columns))
            if remaining_columns.size
            else delete(table)
        )
        connection.execute(statement.filter_by(**key))
        deleted_count += fix_count - remaining_columns.shape[1]
    return deleted_count


def read_trajectory(connection: Connection, user: str) -> Trajectory:
    """Read a user's fixes in time order into new, writable arrays, decompressing one week at a time."""
    capacity, fix_count = connection.scalar(_FIX_COUNT_QUERY, {"user": user}) or 0, 0
    trajectory = Trajectory(np.empty(capacity, np.int64), *np.empty((3, capacity)))
    for _, chunks in groupby(connection.execute(_USER_CHUNKS_QUERY, {"user": user}), lambda row: row.week):
        columns = np.hstack([_decompress_columns(chunk.content) for chunk in chunks])
        time, lat, lon, accuracy = columns[:, _find_distinct_fixes(columns)]
        week_slice = slice(fix_count, fix_count := fix_count + len(time))
        trajectory.time[week_slice], trajectory.lat[week_slice], trajectory.lon[week_slice] = (
            time,
            lat / UNITS_PER_DEGREE,
            lon / UNITS_PER_DEGREE,
        )
        trajectory.accuracy_m[week_slice] = np.where(accuracy < 0, np.nan, accuracy / UNITS_PER_METRE)
    return Trajectory._make(column[:fix_count] for column in trajectory)
