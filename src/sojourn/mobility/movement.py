"""Conversion of per-user detection results to tables of stays, trips and tracked days."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from sojourn.core.reports import Report
from sojourn.core.tables import INSTANT_DTYPE
from sojourn.mobility.trajectory import STAY_DTYPE, StayArray, Trajectory
from sojourn.mobility.trips import TRIP_DTYPE, compute_tracked_days, compute_trips

_TIME_RANGE_COLUMNS = pl.col("start", "end").cast(INSTANT_DTYPE)
_DAYS_SCHEMA = pl.Schema(
    {"user": pl.String(), "day": pl.Date(), "tracked_hours": pl.Float64(), "stay_hours": pl.Float64()}
)


@dataclass(frozen=True)
class Movement:
    """The result of movement detection.

    Attributes:
        stays: One row per stay.
        trips: One row per pair of consecutive stays of a user.
        days: The tracked hours and the hours in stays, per user and local day.
        report: The counts of fixes that were read and dropped.
    """

    stays: pl.DataFrame
    trips: pl.DataFrame
    days: pl.DataFrame
    report: Report


class UserMovement(NamedTuple):
    user: str
    stays: StayArray
    trips: Any = np.zeros(0, TRIP_DTYPE)
    days: Sequence[Any] = ()

    @classmethod
    def from_trajectory(cls, user: str, trajectory: Trajectory, stays: StayArray) -> UserMovement:
        return cls(user, stays, compute_trips(trajectory, stays), compute_tracked_days(trajectory, stays))


def _concatenate_records(movements: list[UserMovement], field: str, dtype: np.dtype[Any]) -> pl.DataFrame:
    arrays = [getattr(movement, field) for movement in movements]
    records = np.frombuffer(b"".join(array.tobytes() for array in arrays), dtype)
    user_indices = np.repeat(np.arange(len(movements)), [len(array) for array in arrays])
    table = pl.DataFrame({name: records[name].copy() for name in dtype.names or ()}, nan_to_null=True)
    return table.insert_column(
        0, pl.Series("user", [movement.user for movement in movements], pl.String).gather(user_indices)
    )


def build_stay_table(records: pl.DataFrame, *extra_columns: str) -> pl.DataFrame:
    """Select the public columns of `STAY_DTYPE` records, followed by `extra_columns`."""
    is_delayed = 2 * pl.col("silent") > pl.col("end") - pl.col("start")
    kind = pl.when(is_delayed).then(pl.lit("delayed")).otherwise(pl.lit("marked")).alias("kind")
    return records.select(
        "user", _TIME_RANGE_COLUMNS, "lat", "lon", "fix_count", kind, "open", "accuracy_m", *extra_columns
    )


def build_movement(movements: list[UserMovement], report: Report) -> Movement:
    movements = sorted(movements, key=lambda movement: movement.user)
    stays = build_stay_table(_concatenate_records(movements, "stays", STAY_DTYPE))
    trip_index = pl.int_range(pl.len()).over("user")
    endpoints = trip_index.alias("origin"), (trip_index + 1).alias("destination")
    trips = _concatenate_records(movements, "trips", TRIP_DTYPE).select(
        "user", _TIME_RANGE_COLUMNS, *endpoints, "distance_m", "has_gap"
    )
    days = pl.DataFrame(
        [(movement.user, *day) for movement in movements for day in movement.days], _DAYS_SCHEMA, orient="row"
    )
    return Movement(stays, trips, days, report)
