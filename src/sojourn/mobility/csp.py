"""Constraint-based stay points (CSP), their refinement (LSP), and the speed-threshold baseline."""

from typing import NamedTuple

from sojourn.core.jit import jit_helper, jit_kernel
from sojourn.core.local_time import SECOND_US
from sojourn.mobility.trajectory import (
    StayArray,
    Trajectory,
    compute_haversine_m,
    compute_longitude_scale,
    compute_squared_distance_m2,
    merge_stays,
    summarise_fixes,
)


class CspSettings(NamedTuple):
    radius_m: float
    min_duration: int
    min_signal_gap: int
    signal_gap_radius_m: float


@jit_kernel
def detect_stay_points(trajectory: Trajectory, settings: CspSettings, stays: StayArray) -> int:
    """Write the stay points to `stays`, and return their count.

    A marked point is a run of fixes near its first fix. A delayed point is a signal gap between nearby fixes.
    """
    time, lat, lon = trajectory.time, trajectory.lat, trajectory.lon
    stay_count = first = 0
    while first < len(time):
        stop, longitude_scale = first + 1, compute_longitude_scale(lat[first])
        while stop < len(time) and time[stop] - time[stop - 1] <= settings.min_signal_gap:
            if (
                compute_squared_distance_m2(lat[stop] - lat[first], lon[stop] - lon[first], longitude_scale)
                >= settings.radius_m**2
            ):
                break
            stop += 1
        if time[stop - 1] - time[first] > settings.min_duration:
            summarise_fixes(trajectory, first, stop, time[stop - 1], stays[stay_count])
            stay_count += 1
        if stop < len(time) and time[stop] - time[stop - 1] > settings.min_signal_gap:  # noqa: SIM102 (the cheap test first)
            if (
                compute_haversine_m(lat[stop - 1], lon[stop - 1], lat[stop], lon[stop])
                <= settings.signal_gap_radius_m
            ):
                summarise_fixes(trajectory, stop - 1, stop + 1, time[stop], stays[stay_count])
                stays[stay_count].silent = time[stop] - time[stop - 1]
                stay_count += 1
        first = stop
    return stay_count


@jit_kernel
def refine_stay_points(
    stays: StayArray, merge_radius_m: float, min_points: int, point_duration: int, max_gap: int
) -> int:
    """Merge runs of consecutive nearby stay points in place, and return the number of stays.

    A run is dropped unless its weight exceeds `min_points`. A stay point weighs its duration divided by
    `point_duration` (at least 1), so a single long point is kept. Durations are in microseconds.
    """
    stay_count = first = 0
    while first < len(stays):
        merged_stay, stop = stays[stay_count], first + 1
        lat, lon, total_weight = (
            stays[first].lat,
            stays[first].lon,
            _compute_point_weight(stays, first, point_duration),
        )
        stays[stay_count] = stays[first]
        while stop < len(stays) and stays[stop].start - merged_stay.end <= max_gap:
            point = stays[stop]
            if compute_haversine_m(lat, lon, point.lat, point.lon) >= merge_radius_m:
                break
            lat, lon, weight = point.lat, point.lon, _compute_point_weight(stays, stop, point_duration)
            total_weight, shares_fix = total_weight + weight, point.start == merged_stay.end
            merge_stays(merged_stay, point, weight / total_weight)
            merged_stay.fix_count -= shares_fix
            stop += 1
        stay_count += total_weight > min_points
        first = stop
    return stay_count


@jit_helper
def _compute_point_weight(stays: StayArray, index: int, point_duration: int) -> int:
    return int(max((stays[index].end - stays[index].start) // max(point_duration, 1), 1))


@jit_kernel
def detect_speed_stays(
    trajectory: Trajectory, max_speed_m_s: float, min_duration: int, stays: StayArray
) -> int:
    """Write the runs of fixes that never exceed `max_speed_m_s` to `stays`, and return their count."""
    time, lat, lon = trajectory.time, trajectory.lat, trajectory.lon
    stay_count = first = 0
    for stop in range(1, len(time) + 1):
        if stop < len(time):
            max_distance_m = max_speed_m_s * (time[stop] - time[stop - 1]) / SECOND_US
            if compute_haversine_m(lat[stop - 1], lon[stop - 1], lat[stop], lon[stop]) <= max_distance_m:
                continue
        if time[stop - 1] - time[first] >= min_duration:
            summarise_fixes(trajectory, first, stop, time[stop - 1], stays[stay_count])
            stay_count += 1
        first = stop
    return stay_count
