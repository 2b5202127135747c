"""Exports a workspace's tables, so that importing the files restores the same data."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
from sqlalchemy import Connection

from sojourn.core import progress, tables
from sojourn.core.errors import InputError
from sojourn.index.visit_index import VisitIndex
from sojourn.io import writing
from sojourn.storage import queries
from sojourn.workspace.queries import movements
from sojourn.workspace.retention import read_retained_trajectory, read_retention_cutoff
from sojourn.workspace.runtime import WorkspaceRuntime

EXPORT_TABLE_NAMES = (
    "visits",
    "fixes",
    "places",
    "friends",
    "corrections",
    "stays",
    "trips",
    "days",
    "feedback",
    "hidden_pins",
)
FIXES_PER_PART = 1_000_000


def export_table(runtime: WorkspaceRuntime, table: str, path: Path, user: str | None) -> int:
    if table not in EXPORT_TABLE_NAMES:
        raise InputError(
            f"`table` must be one of {', '.join(EXPORT_TABLE_NAMES)}, not '{table}'.", field="table"
        )
    writing.validate_output_file(path)
    with runtime.database.begin_read() as connection:
        if user is not None:
            queries.require_user(connection, user)
        if table == "fixes":
            return writing.write_table(_iter_fix_parts(connection, user), path)
        if table in queries.STORED_TABLE_READERS:
            return _write_table(queries.STORED_TABLE_READERS[table](connection, user), path)
    return _write_table(_build_derived_table(runtime, table, user), path)


def _write_table(rows: pl.DataFrame, path: Path) -> int:
    """Write `rows`. In a geospatial format, a table without coordinates gets null geometries."""
    if path.suffix.lower() in writing.GEOSPATIAL_SUFFIXES and "lat" not in rows:
        rows = rows.with_columns(lat=pl.lit(None, pl.Float64), lon=pl.lit(None, pl.Float64))
    return writing.write_table(rows, path)


def _build_derived_table(runtime: WorkspaceRuntime, table: str, user: str | None) -> pl.DataFrame:
    if table in ("trips", "days"):
        movement = movements.query_movement(runtime, user)
        return movement.trips if table == "trips" else movement.days
    if table == "stays":
        return movements.query_stays(runtime, user)
    if table == "places" and user is None:
        with runtime.read_index() as visit_index:
            return _build_catalogue_table(visit_index)
    with runtime.database.begin_read() as connection:
        rows = queries.read_visit_rows(connection, user)
        private_visits = queries.read_private_visit_keys(connection, user)
    with runtime.read_index() as visit_index:
        if table == "places":
            return _select_user_places(_build_catalogue_table(visit_index), rows)
        visits = movements.add_place_attributes(rows, visit_index, user)
        place_indices = visit_index.places.ids.get_indices(visits["place"].to_list())
        is_private_place = pl.Series(visit_index.places.records["private"][place_indices])
    # Export each visit's own `private` flag too, because it can be the reason that its place is not public.
    flags = private_visits.with_columns(private=True)
    visits = visits.join(flags, on=private_visits.columns, how="left", maintain_order="left")
    return visits.with_columns(pl.col("private").fill_null(False) | is_private_place)


def _select_user_places(catalogue: pl.DataFrame, visits: pl.DataFrame) -> pl.DataFrame:
    """Select the places of one user's visits, without the private places that they only viewed.

    False flags become null, so that importing the user's export does not undo an operator's later change.
    """
    is_visited = pl.col("place").is_in(visits.filter(kind="visit")["place"].implode())
    places = catalogue.filter(
        pl.col("place").is_in(visits["place"].implode()), is_visited | ~pl.col("private")
    )
    return places.with_columns(pl.when(flag).then(True).alias(flag) for flag in ("private", "closed"))


def _iter_fix_parts(connection: Connection, user: str | None) -> Iterator[pl.DataFrame]:
    users = sorted(queries.list_tracked_users(connection)) if user is None else [user]
    pending_frames = [tables.FIXES.create_empty_frame()]
    cutoff = read_retention_cutoff(connection)
    with progress.track_step("Exporting fixes", len(users)) as advance:
        for user_id in users:
            trajectory = read_retained_trajectory(connection, user_id, cutoff)
            fixes = pl.DataFrame(trajectory._asdict(), nan_to_null=True)
            pending_frames.append(
                fixes.select(pl.lit(user_id).alias("user"), pl.all()).cast(tables.FIXES.columns)
            )
            if sum(map(len, pending_frames)) >= FIXES_PER_PART:
                yield pl.concat(pending_frames)
                del pending_frames[1:]
            advance(1)
    yield pl.concat(pending_frames)


def _build_catalogue_table(visit_index: VisitIndex) -> pl.DataFrame:
    """Build the table of catalogue places. Importing other places as a catalogue would make them public."""
    places = visit_index.places
    place_indices = places.records["listed"].nonzero()[0].astype("int32")
    flags = [pl.Series(flag, places.records[flag][place_indices]) for flag in ("private", "closed")]
    table = pl.DataFrame([*places.to_columns(place_indices), *flags])
    return table.select(tables.PLACES.columns.names()).sort("place")
