"""Queries one local day of a user's visits, stays and trajectory."""

from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core import local_time
from sojourn.core.local_time import DAY_US, HOUR_US
from sojourn.core.tables import INSTANT_DTYPE
from sojourn.index.index_arrays import compute_local_day
from sojourn.index.visit_index import VisitIndex
from sojourn.mobility.trajectory import Trajectory
from sojourn.storage import queries
from sojourn.workspace.queries import movements
from sojourn.workspace.retention import read_retained_trajectory, read_retention_cutoff
from sojourn.workspace.runtime import WorkspaceRuntime

MAX_TRAJECTORY_POINTS = 5000


class Day(NamedTuple):
    """A user's visits, stays and fixes on one local day."""

    day: date | None  # None if the user has no visit, view or fix.
    days: list[date]  # All days on which the user has a visit, view or fix.
    visits: pl.DataFrame
    stays: pl.DataFrame
    track: pl.DataFrame


def read_user_day(runtime: WorkspaceRuntime, user: str, day: date | str | None) -> Day:
    """Read `day`, by default the user's latest. A stay belongs to every day that it overlaps."""
    with runtime.database.begin_read() as connection:
        queries.require_user(connection, user)
        trajectory = read_retained_trajectory(connection, user, read_retention_cutoff(connection))
    with runtime.read_index() as visit_index:
        visit_days = _compute_visit_days(visit_index, visit_index.get_user_index(user))
    fix_days = _compute_local_dates(trajectory.time, trajectory.lat, trajectory.lon)
    days = pl.concat([visit_days, fix_days.unique()]).unique().sort().to_list()
    selected_day = max(days, default=None) if day is None else local_time.parse_timestamp(day, "day").date()

    # In every time zone, a local day is within one day of the same date in UTC.
    midnight = ((selected_day or local_time.EPOCH_DATE) - local_time.EPOCH_DATE).days * DAY_US
    time_range = midnight - DAY_US, midnight + 2 * DAY_US
    stays = movements.query_stays(runtime, user, time_range)
    with runtime.database.begin_read() as connection:
        rows = queries.read_visit_rows(connection, user, time_range)
    with runtime.read_index() as visit_index:
        visits = movements.add_place_attributes(rows, visit_index, user)
        zones = visit_index.places.get_zone_names(visits["place"].to_list())
    local_times = list(map(local_time.to_datetime, visits["time"].to_physical(), zones, strict=False))
    visits = visits.with_columns(
        local_time=pl.Series([timestamp.isoformat() for timestamp in local_times], dtype=pl.String)
    )
    if selected_day is None:
        return Day(None, [], visits, stays, _to_trajectory_frame(trajectory))
    start_days, end_days = (
        _compute_local_dates(*(stays[name].to_physical().to_numpy() for name in (time_column, "lat", "lon")))
        for time_column in ("start", "end")
    )
    fixes = _to_trajectory_frame(trajectory).filter(fix_days == selected_day)
    return Day(
        selected_day,
        days,
        visits.filter(
            pl.Series([timestamp.date() == selected_day for timestamp in local_times], dtype=pl.Boolean)
        ),
        stays.filter((start_days <= selected_day) & (end_days >= selected_day)),
        fixes.gather_every(len(fixes) // MAX_TRAJECTORY_POINTS + 1),
    )


def _compute_visit_days(visit_index: VisitIndex, user_index: int) -> pl.Series:
    """Compute the local dates of the user's visits and views. Views store no local time."""
    visits, views = visit_index.get_user_visits(user_index), visit_index.get_user_views(user_index)
    minutes = np.r_[visits["minute"], visit_index.places.compute_week_minutes(views["place"], views["time"])]
    return pl.Series(compute_local_day(np.r_[visits["time"], views["time"]], minutes)).unique().cast(pl.Date)


def _to_trajectory_frame(trajectory: Trajectory) -> pl.DataFrame:
    return pl.DataFrame(
        {"time": pl.Series(trajectory.time).cast(INSTANT_DTYPE), "lat": trajectory.lat, "lon": trajectory.lon}
    )


def _compute_local_dates(
    times: NDArray[np.int64], lat: NDArray[np.float64], lon: NDArray[np.float64]
) -> pl.Series:
    """Compute local dates, using the time zone of the first position in each hour."""
    is_hour_start = np.diff(times // HOUR_US, prepend=-1) != 0
    hour_starts, hour_indices = np.flatnonzero(is_hour_start), np.cumsum(is_hour_start) - 1
    zones = map(
        local_time.find_timezone_name, lat[hour_starts].tolist(), lon[hour_starts].tolist(), strict=False
    )
    offsets = np.fromiter(
        map(local_time.get_utc_offset_us, times[hour_starts].tolist(), zones, strict=False), np.int64
    )
    return pl.Series((times + offsets[hour_indices]) // DAY_US).cast(pl.Date)
