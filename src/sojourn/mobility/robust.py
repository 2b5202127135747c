"""The default stay detector, for cleaned fixes from phones.

A pause is a run of fixes near their running centroid, extended into the following signal gap if the user
probably remained there. Nearby pauses merge unless the user left in between. Merged pauses that reach
`min_duration` are stays. Each fix is read a bounded number of times. Durations are in microseconds.
"""

import math
from typing import Any, NamedTuple

from sojourn.core.jit import int64, jit_helper, jit_kernel
from sojourn.core.local_time import HOUR_US, MINUTE_US, SECOND_US
from sojourn.mobility.trajectory import (
    StayArray,
    Trajectory,
    compute_haversine_m,
    compute_longitude_scale,
    compute_squared_distance_m2,
    merge_stays,
    summarise_fixes,
    wrap_longitude,
)

# Multiples of `radius_m`.
MERGE_RADIUS_FACTOR = 2.0  # The merge radius also adds `DRIFT_MULTIPLIER` times the stay's drift.
DRIFT_RADIUS_FACTOR = 6.0
DRIFT_MULTIPLIER = 2.0

# A run tolerates this many consecutive fixes outside `radius_m`, if they are brief and nearby.
MAX_CONSECUTIVE_OUTLIERS = 30
MAX_OUTLIER_DURATION = 2 * MINUTE_US
MAX_ABSENCE_DURATION = 10 * MINUTE_US
MAX_DRIFT_DURATION = 20 * MINUTE_US
MIN_PAUSE_DURATION = 3 * MINUTE_US
DRIFT_SMOOTHING_DURATION = 10 * MINUTE_US  # Shrinks the drift estimate of briefly observed stays.
LONG_SIGNAL_GAP = 5 * MINUTE_US

# After a signal gap, fixes resume some distance away. These estimate the travel time, on foot or by vehicle.
FAST_WALKING_SPEED_M_S = 2.0
BOARDING_TIME_S = 120.0
VEHICLE_SPEED_M_S = 18.0
SLOW_WALKING_SPEED_M_S = 0.8
# If fixes resume farther away, the phone was probably off and the departure time is unknown.
MAX_RESUME_DISTANCE_M = 3000.0
MAX_UNCONFIRMED_RESUME_DISTANCE_M = 500.0
LONG_UNCONFIRMED_GAP = 6 * HOUR_US
MIN_CONFIRMED_STOP_DURATION = MINUTE_US
UNCONFIRMED_GAP_FRACTION = 0.7  # Scales `max_signal_gap` if no stop was observed before the gap.
SPEED_WINDOW = MINUTE_US
MAX_UNDERGROUND_TRIP_DURATION = 30 * MINUTE_US


class RobustSettings(NamedTuple):
    radius_m: float
    min_duration: int
    max_signal_gap: int


@jit_helper
def _compute_max_signal_gap(stop_duration: int, settings: RobustSettings) -> float:
    return settings.max_signal_gap * (
        1.0 if stop_duration >= MIN_CONFIRMED_STOP_DURATION else UNCONFIRMED_GAP_FRACTION
    )


@jit_helper
def _estimate_speed_m_s(trajectory: Trajectory, index: int, step: int) -> float:
    """Estimate the speed before (`step=-1`) or after (`step=1`) a fix. It is 0 at the trajectory's ends."""
    other_index = index
    for _ in range(MAX_CONSECUTIVE_OUTLIERS):
        elapsed = abs(trajectory.time[other_index] - trajectory.time[index])
        if elapsed >= SPEED_WINDOW or not 0 <= other_index + step < len(trajectory.time):
            break
        other_index += step
    distance_m = compute_haversine_m(
        trajectory.lat[index], trajectory.lon[index], trajectory.lat[other_index], trajectory.lon[other_index]
    )
    return float(distance_m * SECOND_US / max(abs(trajectory.time[other_index] - trajectory.time[index]), 1))


@jit_helper
def _find_run_end(trajectory: Trajectory, first: int, settings: RobustSettings) -> tuple[int, int]:
    """Return the stop index of the run that starts at `first`, and the total duration of its long gaps."""
    time, lat, lon = trajectory.time, trajectory.lat, trajectory.lon
    longitude_scale, squared_radius_m2 = compute_longitude_scale(lat[first]), settings.radius_m**2
    mean_lat_offset = mean_lon_offset = 0.0
    fix_count, stop, total_gap_duration = 1, first + 1, 0
    for index in range(first + 1, len(time)):
        if time[index] - time[index - 1] > _compute_max_signal_gap(time[index - 1] - time[first], settings):
            break
        lat_offset, lon_offset = lat[index] - lat[first], wrap_longitude(lon[index] - lon[first])
        squared_distance_m2 = compute_squared_distance_m2(
            lat_offset - mean_lat_offset, lon_offset - mean_lon_offset, longitude_scale
        )
        if squared_distance_m2 <= squared_radius_m2:
            gap_duration = time[index] - time[stop - 1]
            total_gap_duration += gap_duration * (gap_duration > LONG_SIGNAL_GAP)
            fix_count, stop = fix_count + 1, index + 1
            mean_lat_offset += (lat_offset - mean_lat_offset) / fix_count
            mean_lon_offset += (lon_offset - mean_lon_offset) / fix_count
        elif (
            squared_distance_m2 > squared_radius_m2 * DRIFT_RADIUS_FACTOR**2
            or index - stop >= MAX_CONSECUTIVE_OUTLIERS
            or time[index] - time[stop] > MAX_OUTLIER_DURATION
        ):
            break
    return stop, total_gap_duration


@jit_helper
def _estimate_dwell_in_gap(trajectory: Trajectory, index: int, pause: Any, settings: RobustSettings) -> int:
    """Estimate how much of the signal gap before the fix at `index` was spent at `pause`."""
    gap_duration = trajectory.time[index] - pause.end
    if gap_duration < MINUTE_US or gap_duration > _compute_max_signal_gap(pause.end - pause.start, settings):
        return 0
    distance_m = compute_haversine_m(pause.lat, pause.lon, trajectory.lat[index], trajectory.lon[index])
    if pause.end - pause.start >= MIN_CONFIRMED_STOP_DURATION:
        is_plausible = distance_m <= MAX_RESUME_DISTANCE_M or gap_duration <= MAX_UNDERGROUND_TRIP_DURATION
    else:
        is_plausible = distance_m <= (
            MAX_RESUME_DISTANCE_M
            if gap_duration < LONG_UNCONFIRMED_GAP
            else MAX_UNCONFIRMED_RESUME_DISTANCE_M
        )
    travel_time_s = min(distance_m / FAST_WALKING_SPEED_M_S, BOARDING_TIME_S + distance_m / VEHICLE_SPEED_M_S)
    if pause.fix_count == 1 and (index == 1 or 3 * (pause.start - trajectory.time[index - 2]) > gap_duration):
        # The interval is the normal one of a low-rate logger, so the user may have been moving.
        travel_time_s = distance_m / SLOW_WALKING_SPEED_M_S
    elif pause.end - pause.start < MIN_CONFIRMED_STOP_DURATION:
        speed_m_s = max(
            _estimate_speed_m_s(trajectory, index - 1, int64(-1)),
            _estimate_speed_m_s(trajectory, index, int64(1)),
        )
        if speed_m_s >= SLOW_WALKING_SPEED_M_S and distance_m >= 0.7 * speed_m_s * gap_duration / SECOND_US:
            return 0  # The user kept moving at the same speed during the gap.
    return max(int(gap_duration - travel_time_s * SECOND_US), 0) if is_plausible else 0


@jit_helper
def _compute_stay_distance_m(stay: Any, lat: float, lon: float) -> float:
    return math.sqrt(
        compute_squared_distance_m2(lat - stay.lat, lon - stay.lon, compute_longitude_scale(lat))
    )


@jit_helper
def _compute_merge_radius_m(stay: Any, settings: RobustSettings) -> float:
    drift_m = math.sqrt(stay.drift_sum / (stay.observed_duration + DRIFT_SMOOTHING_DURATION))
    if stay.accuracy_m > settings.radius_m:
        drift_m = max(drift_m, stay.accuracy_m - settings.radius_m)
    return min(
        MERGE_RADIUS_FACTOR * settings.radius_m + DRIFT_MULTIPLIER * drift_m,
        DRIFT_RADIUS_FACTOR * settings.radius_m,
    )


@jit_helper
def _accumulate_drift(
    stay: Any, trajectory: Trajectory, first: int, stop: int, settings: RobustSettings
) -> None:
    """Add a run that is too short to be a pause to the drift statistics of `stay`, if it is nearby."""
    if trajectory.time[first] - stay.last_nearby_time <= MAX_ABSENCE_DURATION:
        distance_m = _compute_stay_distance_m(stay, trajectory.lat[first], trajectory.lon[first])
        if distance_m <= DRIFT_RADIUS_FACTOR * settings.radius_m:
            observed_duration = min(trajectory.time[stop - 1] - stay.last_nearby_time, MAX_OUTLIER_DURATION)
            stay.drift_sum += distance_m**2 * observed_duration
            stay.observed_duration += observed_duration
            stay.last_nearby_time = trajectory.time[stop - 1]


@jit_helper
def _is_drift(previous_stay: Any, stay: Any, next_stay: Any, settings: RobustSettings) -> bool:
    """Test whether `stay` is a brief excursion from a drifting `previous_stay`, followed by a return."""
    merge_radius_m = _compute_merge_radius_m(previous_stay, settings)
    return bool(
        merge_radius_m >= (MERGE_RADIUS_FACTOR + 1) * settings.radius_m
        and stay.end - stay.start <= MAX_DRIFT_DURATION
        and stay.start - previous_stay.last_nearby_time <= MAX_ABSENCE_DURATION
        and _compute_stay_distance_m(previous_stay, stay.lat, stay.lon) <= 2 * merge_radius_m
        and _compute_stay_distance_m(previous_stay, next_stay.lat, next_stay.lon) <= merge_radius_m
    )


@jit_helper
def _add_pause(stays: StayArray, stay_count: int, settings: RobustSettings) -> int:
    """Merge or append the pause at `stays[stay_count]`, and return the new stay count."""
    pause, return_time = stays[stay_count], stays[stay_count].start
    while stay_count:
        last_stay = stays[stay_count - 1]
        distance_m = _compute_stay_distance_m(last_stay, pause.lat, pause.lon)
        is_contiguous = return_time - last_stay.last_nearby_time <= min(
            MAX_ABSENCE_DURATION, settings.max_signal_gap
        )
        if is_contiguous and distance_m <= _compute_merge_radius_m(last_stay, settings):
            merge_stays(last_stay, pause, (pause.end - pause.start) / max(pause.end - last_stay.start, 1))
            last_stay.last_nearby_time = pause.end
            last_stay.observed_duration += pause.observed_duration
            if pause.fix_count <= 2:  # With a low-rate logger, drift is visible only between pauses.
                last_stay.drift_sum += distance_m**2 * pause.observed_duration
            return stay_count
        is_drift = (
            is_contiguous and stay_count > 1 and _is_drift(stays[stay_count - 2], last_stay, pause, settings)
        )
        if last_stay.end - last_stay.start >= settings.min_duration and not is_drift:
            break
        stay_count -= 1
        if is_drift or (is_contiguous and distance_m <= DRIFT_RADIUS_FACTOR * settings.radius_m):
            return_time = last_stay.start  # The dropped stay may be drift within the preceding stay.
    stays[stay_count] = pause
    return stay_count + 1


@jit_kernel
def detect_robust_stays(trajectory: Trajectory, settings: RobustSettings, stays: StayArray) -> int:
    """Write the stays to `stays`, which needs one more record than there are fixes. Return their count."""
    time, min_pause_duration = trajectory.time, min(MIN_PAUSE_DURATION, settings.min_duration)
    stay_count = first = 0
    while first < len(time):
        stop, total_gap_duration = _find_run_end(trajectory, first, settings)
        pause, is_pause = stays[stay_count], False
        if time[min(stop, len(time) - 1)] - time[first] >= min_pause_duration:
            summarise_fixes(trajectory, first, stop, time[stop - 1], pause)
            dwell_duration = (
                _estimate_dwell_in_gap(trajectory, stop, pause, settings) if stop < len(time) else 0
            )
            pause.end, pause.silent = pause.end + dwell_duration, total_gap_duration + dwell_duration
            pause.last_nearby_time, pause.drift_sum = pause.end, 0.0
            pause.observed_duration = max(
                pause.end - pause.start - pause.silent, min(pause.silent, LONG_SIGNAL_GAP)
            )
            is_pause = pause.end - pause.start >= min_pause_duration
        if is_pause:
            stay_count = _add_pause(stays, stay_count, settings)
        elif stay_count:
            _accumulate_drift(stays[stay_count - 1], trajectory, first, stop, settings)
        first = stop
    if stay_count:
        last_stay = stays[stay_count - 1]
        distance_m = _compute_stay_distance_m(last_stay, trajectory.lat[-1], trajectory.lon[-1])
        if (
            distance_m <= _compute_merge_radius_m(last_stay, settings)
            and last_stay.last_nearby_time == time[-1]
        ):
            last_stay.end, last_stay.open = time[-1], True
        stay_count -= last_stay.end - last_stay.start < settings.min_duration
    return stay_count
