"""Trips between consecutive stays, and the tracked hours of each day."""

from collections import defaultdict
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sojourn.core import local_time
from sojourn.core.jit import jit_kernel
from sojourn.core.local_time import HOUR_US, MINUTE_US
from sojourn.mobility.trajectory import StayArray, Trajectory, compute_haversine_m

MIN_SIGNAL_GAP = 10 * MINUTE_US  # A longer gap outside a stay is untracked time.

TRIP_DTYPE = np.dtype([("start", "i8"), ("end", "i8"), ("distance_m", "f8"), ("has_gap", "?")], align=True)


@jit_kernel
def compute_trips(trajectory: Trajectory, stays: StayArray) -> NDArray[np.void]:
    """Compute one trip per pair of consecutive stays, measured between their centroids along the fixes."""
    trips, fix_index = np.zeros(max(len(stays) - 1, 0), TRIP_DTYPE), 0
    for trip_index in range(len(trips)):
        trip, origin, destination = trips[trip_index], stays[trip_index], stays[trip_index + 1]
        trip.start, trip.end = origin.end, destination.start
        previous_time, lat, lon = origin.end, origin.lat, origin.lon
        while fix_index < len(trajectory.time) and trajectory.time[fix_index] < destination.start:
            if trajectory.time[fix_index] > origin.end:
                trip.distance_m += compute_haversine_m(
                    lat, lon, trajectory.lat[fix_index], trajectory.lon[fix_index]
                )
                trip.has_gap |= trajectory.time[fix_index] - previous_time > MIN_SIGNAL_GAP
                previous_time, lat, lon = (
                    trajectory.time[fix_index],
                    trajectory.lat[fix_index],
                    trajectory.lon[fix_index],
                )
            fix_index += 1
        trip.distance_m += compute_haversine_m(lat, lon, destination.lat, destination.lon)
        trip.has_gap |= destination.start - previous_time > MIN_SIGNAL_GAP
    return trips


def _compute_hours_by_day(
    starts: NDArray[np.int64], ends: NDArray[np.int64], lat: NDArray[np.float64], lon: NDArray[np.float64]
) -> dict[date, float]:
    """Sum the union of time intervals by local day, in the time zone of each interval's start position."""
    hours: dict[date, float] = defaultdict(float)
    counted_until = 0
    for interval_index in np.argsort(starts, kind="stable").tolist():
        timezone = local_time.find_timezone_name(float(lat[interval_index]), float(lon[interval_index]))
        start, end = max(int(starts[interval_index]), counted_until), int(ends[interval_index])
        day = local_time.to_datetime(start, timezone).date()
        hours[day] += 0
        while start < end:
            midnight = local_time.to_instant(datetime.combine(day + timedelta(days=1), time()), timezone)
            hours[day] += (min(end, midnight) - start) / HOUR_US
            start, day = midnight, day + timedelta(days=1)
        counted_until = max(counted_until, end)
    return hours


def compute_tracked_days(trajectory: Trajectory, stays: StayArray) -> list[tuple[date, float, float]]:
    """List (day, tracked hours, hours in stays) for each local day from the first to the last."""
    if not (len(trajectory.time) or len(stays)):
        return []
    # Intervals are also split every hour, so that a long trip follows the time zones that it crosses.
    is_gap = np.diff(trajectory.time) > MIN_SIGNAL_GAP
    fix_slice = slice(len(trajectory.time))  # Empty if all fixes have expired and only frozen stays remain.
    start_indices = np.flatnonzero(np.r_[True, is_gap | (np.diff(trajectory.time // HOUR_US) > 0)])[fix_slice]
    ends = trajectory.time[
        np.r_[start_indices[1:] - is_gap[start_indices[1:] - 1], len(trajectory.time) - 1][fix_slice]
    ]
    stay_intervals = [stays[name] for name in ("start", "end", "lat", "lon")]
    fix_intervals = (
        trajectory.time[start_indices],
        ends,
        trajectory.lat[start_indices],
        trajectory.lon[start_indices],
    )
    intervals: list[Any] = [
        np.concatenate(columns) for columns in zip(stay_intervals, fix_intervals, strict=True)
    ]
    tracked_hours = _compute_hours_by_day(*intervals)
    stay_hours = _compute_hours_by_day(*stay_intervals)
    first_day, last_day = min(tracked_hours), max(tracked_hours)
    days = (first_day + timedelta(days=day_offset) for day_offset in range((last_day - first_day).days + 1))
    return [(day, tracked_hours[day], stay_hours[day]) for day in days]
