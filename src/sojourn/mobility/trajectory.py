"""Array types for one user's fixes and stays, and the geometry that the detector kernels share."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.geo import METRES_PER_DEGREE
from sojourn.core.jit import jit_helper


class Trajectory(NamedTuple):
    """One user's fixes, in time order. Times are in microseconds."""

    time: NDArray[np.int64]
    lat: NDArray[np.float64]
    lon: NDArray[np.float64]
    accuracy_m: NDArray[np.float64]  # NaN if unknown.


def build_read_only_trajectory(columns: Iterable[NDArray[Any]]) -> Trajectory:
    """Build contiguous read-only views. Polars arrays are read-only, and each mix of flags recompiles."""
    trajectory = Trajectory(*(np.ascontiguousarray(column).view() for column in columns))
    for column in trajectory:
        column.flags.writeable = False
    return trajectory


# `silent` (also an SQL column) is the total duration of long signal gaps. `accuracy_m` is the mean over the
# fixes. Only the robust detector uses the last three fields: `drift_sum` is the sum of squared distance times
# duration over `observed_duration`.
STAY_DTYPE = np.dtype(
    [
        ("start", "i8"),
        ("end", "i8"),
        ("lat", "f8"),
        ("lon", "f8"),
        ("fix_count", "i8"),
        ("silent", "i8"),
        ("accuracy_m", "f8"),
        ("open", "?"),
        ("last_nearby_time", "i8"),
        ("observed_duration", "i8"),
        ("drift_sum", "f8"),
    ],
    align=True,
)

StayArray = NDArray[Any]


@jit_helper
def wrap_longitude(degrees: float) -> float:
    """Wrap a longitude, or a difference of longitudes, to the range -180 to 180."""
    if degrees > 180:
        return degrees - 360
    return degrees + 360 if degrees < -180 else degrees


@jit_helper
def compute_longitude_scale(lat: float) -> float:
    """Compute the length of a degree of longitude relative to a degree of latitude."""
    return math.cos(math.radians(lat))


@jit_helper
def compute_squared_distance_m2(lat_offset: float, lon_offset: float, longitude_scale: float) -> float:
    """Square the planar length of an offset in degrees: within 0.1% over a few km, except near the poles."""
    return (
        lat_offset * lat_offset + (wrap_longitude(lon_offset) * longitude_scale) ** 2
    ) * METRES_PER_DEGREE**2


@jit_helper
def compute_haversine_m(lat: float, lon: float, other_lat: float, other_lon: float) -> float:
    """Compute the great-circle distance."""
    lat_offset, lon_offset = math.radians(other_lat - lat), math.radians(other_lon - lon)
    haversine = (
        math.sin(lat_offset / 2) ** 2
        + compute_longitude_scale(lat) * compute_longitude_scale(other_lat) * math.sin(lon_offset / 2) ** 2
    )
    return 2 * math.degrees(math.asin(min(math.sqrt(haversine), 1.0))) * METRES_PER_DEGREE


@jit_helper
def summarise_fixes(trajectory: Trajectory, first: int, stop: int, end_time: int, stay: Any) -> None:
    """Overwrite `stay` with the centroid and statistics of the fixes from `first` up to `stop`."""
    lat_offset_sum = lon_offset_sum = accuracy_sum = accuracy_count = 0.0
    for index in range(first, stop):
        lat_offset_sum += trajectory.lat[index] - trajectory.lat[first]
        lon_offset_sum += wrap_longitude(trajectory.lon[index] - trajectory.lon[first])
        if trajectory.accuracy_m[index] >= 0:
            accuracy_sum += trajectory.accuracy_m[index]
            accuracy_count += 1
    stay.start, stay.end, stay.fix_count, stay.silent = trajectory.time[first], end_time, stop - first, 0
    stay.lat = trajectory.lat[first] + lat_offset_sum / (stop - first)
    stay.lon = wrap_longitude(trajectory.lon[first] + lon_offset_sum / (stop - first))
    stay.accuracy_m, stay.open = (
        accuracy_sum / accuracy_count,
        end_time == trajectory.time[-1] and stop == len(trajectory.time),
    )


@jit_helper
def merge_stays(stay: Any, later_stay: Any, weight: float) -> None:
    """Extend `stay` in place over `later_stay`, whose position and accuracy have `weight` (0 to 1)."""
    stay.lat += weight * (later_stay.lat - stay.lat)
    stay.lon = wrap_longitude(stay.lon + weight * wrap_longitude(later_stay.lon - stay.lon))
    if not stay.accuracy_m >= 0:
        stay.accuracy_m = later_stay.accuracy_m
    elif later_stay.accuracy_m >= 0:
        stay.accuracy_m += weight * (later_stay.accuracy_m - stay.accuracy_m)
    stay.end, stay.open = later_stay.end, later_stay.open
    stay.fix_count += later_stay.fix_count
    stay.silent += later_stay.silent
