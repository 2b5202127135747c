"""Positions and distances.

Positions also have Cartesian coordinates, so that distances need no trigonometry and are continuous at
longitude 180.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.errors import InputError
from sojourn.core.jit import jit_helper

EARTH_RADIUS_M = 6_371_008.8
METRES_PER_DEGREE = math.pi * EARTH_RADIUS_M / 180
UNKNOWN_DISTANCE_M = 1e9  # For an unknown position. It exceeds every real distance.

POSITION_FIELDS = [("lat", "f8"), ("lon", "f8"), ("x", "f8"), ("y", "f8"), ("z", "f8"), ("located", "?")]


class Position(NamedTuple):
    lat: float
    lon: float
    x: float
    y: float
    z: float
    located: bool


@jit_helper
def get_position(record: Any) -> Position:
    """Copy the `POSITION_FIELDS` of a record into a `Position`."""
    return Position(record.lat, record.lon, record.x, record.y, record.z, record.located)


def validate_position(position: Any) -> tuple[float, float]:
    """Parse the `near` option, a pair or the text `LAT,LON`, into a latitude and a longitude in degrees."""
    try:
        lat, lon = map(float, position.split(",") if isinstance(position, str) else position)
    except TypeError, ValueError:
        raise InputError(
            f"`near` must be a latitude and a longitude, such as 40.73,-73.99, not {position!r}.",
            field="near",
        ) from None
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise InputError(
            f"`near` is out of range: {lat}, {lon}. "
            "Give the latitude (-90 to 90) first, then the longitude (-180 to 180).",
            field="near",
        )
    return lat, lon


def to_cartesian(lat: Any, lon: Any) -> NDArray[np.float64]:
    """Convert degrees to x, y and z in metres from the Earth's centre, stacked along the last axis."""
    lat_radians, lon_radians = np.radians(lat), np.radians(lon)
    unit_vectors: NDArray[np.float64] = np.stack(
        [
            np.cos(lat_radians) * np.cos(lon_radians),
            np.cos(lat_radians) * np.sin(lon_radians),
            np.sin(lat_radians),
        ],
        -1,
    )
    return EARTH_RADIUS_M * unit_vectors


def from_cartesian(point: NDArray[np.float64]) -> tuple[float, float]:
    """Convert a Cartesian point to a latitude and a longitude, rounded to about one centimetre."""
    x, y, z = point.tolist()
    return round(math.degrees(math.atan2(z, math.hypot(x, y))), 7), round(math.degrees(math.atan2(y, x)), 7)


def compute_h3_cells(lat: pl.Series, lon: pl.Series, resolution: int) -> pl.Series:
    """Compute the H3 cell id of each position, or null where the position is null."""
    import h3

    if resolution not in range(16):
        raise InputError(
            f"`resolution` must be an integer from 0 to 15, not {resolution!r}.", field="resolution"
        )
    positions = pl.DataFrame({"lat": lat, "lon": lon})
    unique_positions = positions.drop_nulls().unique()
    cell_ids = pl.Series(
        "area",
        [h3.latlng_to_cell(*position, int(resolution)) for position in unique_positions.rows()],
        pl.String,
    )
    lookup_table = unique_positions.with_columns(cell_ids)
    return positions.join(lookup_table, on=["lat", "lon"], how="left", maintain_order="left")["area"]


def set_positions(records: NDArray[Any], indices: Any, lat: Any, lon: Any) -> None:
    """Set the `POSITION_FIELDS` of `records[indices]` in place."""
    records["lat"][indices], records["lon"][indices], records["located"][indices] = lat, lon, True
    records["x"][indices], records["y"][indices], records["z"][indices] = to_cartesian(lat, lon).T


@jit_helper
def compute_distance_m(origin: Any, destination: Any) -> float:
    """Compute the chord length between two records with `POSITION_FIELDS`.

    Returns:
        Metres, within 0.1% of the great-circle distance up to 1,000 km, or `UNKNOWN_DISTANCE_M` if
        either position is unknown.
    """
    if not (origin.located and destination.located):
        return UNKNOWN_DISTANCE_M
    return math.sqrt(
        (origin.x - destination.x) ** 2 + (origin.y - destination.y) ** 2 + (origin.z - destination.z) ** 2
    )


def compute_chord_m(arc_m: float) -> float:
    """Convert a great-circle distance to the chord length that `compute_distance_m` returns."""
    return 2 * EARTH_RADIUS_M * math.sin(min(arc_m / (2 * EARTH_RADIUS_M), math.pi / 2))
