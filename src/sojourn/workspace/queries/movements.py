"""Queries for users' visits, stays and trips."""

from collections.abc import Iterator

import polars as pl
from sqlalchemy import Connection

from sojourn.core import geo, progress
from sojourn.core.reports import Report
from sojourn.core.tables import FIXES
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import NO_INDEX
from sojourn.mobility.detectors import DetectorBuffers, RobustDetector
from sojourn.mobility.movement import Movement, UserMovement, build_movement, build_stay_table
from sojourn.storage import queries, timeline_rows
from sojourn.storage.queries import FULL_TIME_RANGE, TimeRange
from sojourn.workspace.queries import lookup
from sojourn.workspace.retention import read_retained_trajectory, read_retention_cutoff
from sojourn.workspace.runtime import WorkspaceRuntime

REGION_RESOLUTION = 8  # H3 cells of about 0.7 square kilometres.


def query_visits(
    runtime: WorkspaceRuntime, user: str | None, resolution: int = REGION_RESOLUTION
) -> pl.DataFrame:
    with runtime.database.begin_read() as connection:
        rows = queries.read_visit_rows(connection, user)
    with runtime.read_index() as visit_index:
        return add_place_attributes(rows, visit_index, user, resolution)


def add_place_attributes(
    rows: pl.DataFrame, visit_index: VisitIndex, user: str | None, resolution: int = REGION_RESOLUTION
) -> pl.DataFrame:
    """Add each place's attributes and H3 region to visit rows, redacted for `user` if one is given.

    `visit_index` must be opened after `rows` are read. It then lacks a place only if the place's visits were
    deleted in between, and those rows are dropped.
    """
    place_indices = visit_index.places.ids.get_indices(rows["place"].unique().to_list())
    places = pl.DataFrame(visit_index.places.to_columns(place_indices[place_indices != NO_INDEX]))
    regions = geo.compute_h3_cells(places["lat"], places["lon"], resolution)
    visits = rows.join(places.with_columns(region=regions), on="place", maintain_order="left")
    stay_columns = ["visit", "source", "confidence", "alternatives", "label"]
    visits = visits.select(pl.exclude(stay_columns), *stay_columns)
    return visits if user is None else lookup.redact_private_places(visits, visit_index, user)


def query_stays(
    runtime: WorkspaceRuntime, user: str | None, time_range: TimeRange = FULL_TIME_RANGE
) -> pl.DataFrame:
    with runtime.database.begin_read() as connection:
        return _to_output_stays(queries.read_stay_rows(connection, user, time_range))


def _to_output_stays(stays: pl.DataFrame) -> pl.DataFrame:
    return build_stay_table(stays.filter(pl.col("source") != "deleted"), "visit", "place", "label")


def query_movement(runtime: WorkspaceRuntime, user: str | None) -> Movement:
    """Query stays, trips and days. A trip endpoint at a deleted visit has no place."""
    with runtime.database.begin_read() as connection:
        movement = build_movement(
            list(_iter_user_movements(connection, user)), Report("workspace", FIXES.name)
        )
        stays = queries.read_stay_rows(connection, user)
    places = stays.select("user", "place", number=pl.int_range(pl.len(), dtype=pl.Int64).over("user"))
    trips = movement.trips
    for endpoint in ("origin", "destination"):
        endpoint_places = trips.select("user", number=endpoint).join(
            places, on=["user", "number"], how="left", maintain_order="left"
        )
        trips = trips.with_columns(endpoint_places["place"].alias(endpoint))
    return Movement(_to_output_stays(stays), trips, movement.days, movement.report)


def _iter_user_movements(connection: Connection, user: str | None) -> Iterator[UserMovement]:
    users, buffers = queries.list_tracked_users(connection) if user is None else [user], DetectorBuffers()
    cutoff = read_retention_cutoff(connection)
    with progress.track_step("Reading trajectories", len(users)) as advance:
        for user_id in users:
            trajectory = RobustDetector().clean_fixes(
                read_retained_trajectory(connection, user_id, cutoff), buffers
            )
            yield UserMovement.from_trajectory(
                user_id, trajectory, timeline_rows.read_stays(connection, user_id)
            )
            advance(1)
