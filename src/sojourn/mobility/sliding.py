"""The sliding-window detector (Li et al. 2008), as implemented by trackintel."""

from typing import NamedTuple

from sojourn.core.geo import EARTH_RADIUS_M
from sojourn.core.jit import jit_kernel
from sojourn.mobility.trajectory import (
    StayArray,
    Trajectory,
    compute_haversine_m,
    compute_longitude_scale,
    compute_squared_distance_m2,
    summarise_fixes,
)

# trackintel rounds the Earth's radius to 6,371 km, which changes the result for fixes at the boundary.
_TRACKINTEL_DISTANCE_SCALE = 6_371_000 / EARTH_RADIUS_M


class SlidingSettings(NamedTuple):
    radius_m: float
    min_duration: int
    max_gap: int
    keep_last: bool


@jit_kernel
def detect_sliding_stays(trajectory: Trajectory, settings: SlidingSettings, stays: StayArray) -> int:
    """Write the stays to `stays`, and return their count.

    A stay lasts from its anchor to the first fix outside `radius_m`. A gap over `max_gap` resets the anchor.
    """
    time, lat, lon = trajectory.time, trajectory.lat, trajectory.lon
    # The planar distance suffices except near the boundary. Its error grows with the radius and latitude.
    stay_count = anchor = 0
    scale_lat, longitude_scale, tolerance = 1000.0, 1.0, 0.0
    for index in range(1, len(time)):
        if time[index] - time[index - 1] > settings.max_gap:
            anchor = index
            continue
        if abs(lat[anchor] - scale_lat) > 0.01:
            scale_lat, longitude_scale = lat[anchor], compute_longitude_scale(lat[anchor])
            tolerance = (0.001 + 4 * settings.radius_m / EARTH_RADIUS_M) / longitude_scale
        squared_ratio = (
            compute_squared_distance_m2(lat[index] - lat[anchor], lon[index] - lon[anchor], longitude_scale)
            / settings.radius_m**2
        )
        if squared_ratio < 1 - tolerance:
            continue
        if (
            squared_ratio > 1 + tolerance
            or compute_haversine_m(lat[anchor], lon[anchor], lat[index], lon[index])
            * _TRACKINTEL_DISTANCE_SCALE
            >= settings.radius_m
        ):
            if time[index] - time[anchor] >= settings.min_duration:
                summarise_fixes(trajectory, anchor, index, time[index], stays[stay_count])
                stay_count += 1
            anchor = index
    if settings.keep_last and len(time) and time[-1] - time[anchor] >= settings.min_duration:
        summarise_fixes(trajectory, anchor, len(time), time[-1], stays[stay_count])
        stay_count += 1
    return stay_count
