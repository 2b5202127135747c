"""Filters the pins of a map by bounding box, and by overlap with higher-ranked pins."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.errors import InputError
from sojourn.core.jit import jit_kernel

WORLD_SIZE_PX = 512  # At zoom 0, as in MapLibre.
PIN_SIZE_PX = 40
_MAX_MERCATOR_LATITUDE = 85.051129


class BoundingBox(NamedTuple):
    """Bounds in degrees, in GeoJSON's order. If `west` exceeds `east`, the box crosses longitude 180."""

    west: float
    south: float
    east: float
    north: float

    @classmethod
    def parse_bbox(cls, bbox: Any) -> BoundingBox:
        try:
            parsed = cls(*map(float, bbox.split(",") if isinstance(bbox, str) else bbox))
        except TypeError, ValueError:
            parsed = None
        if not (parsed and -90 <= parsed.south <= parsed.north <= 90 and np.isfinite(parsed).all()):
            raise InputError(
                f"`bbox` must be west, south, east and north, such as -74.1,40.6,-73.9,40.9, not {bbox!r}.",
                field="bbox",
            )
        return parsed

    def contains_places(self, places: NDArray[Any]) -> NDArray[np.bool_]:
        """Compute the mask of places in the box. Longitudes wrap, since a panned map reports over 180."""
        width = self.east - self.west if self.west <= self.east else (self.east - self.west) % 360
        is_inside: NDArray[np.bool_] = (places["lon"] - self.west) % 360 <= width
        is_inside &= places["located"] & (self.south <= places["lat"]) & (places["lat"] <= self.north)
        return is_inside


def declutter_pins(users: NDArray[np.int32], places: NDArray[Any], zoom: float) -> NDArray[np.bool_]:
    """Compute the mask of pins that no visible, higher-ranked pin of the same user overlaps.

    Pins must be grouped by user and sorted by rank. A pin without coordinates overlaps nothing.
    """
    world_size_px = WORLD_SIZE_PX * 2.0**zoom
    mercator_y = np.arcsinh(
        np.tan(np.radians(places["lat"].clip(-_MAX_MERCATOR_LATITUDE, _MAX_MERCATOR_LATITUDE)))
    )
    x = np.where(places["located"], places["lon"] / 360 * world_size_px, np.nan)
    return _declutter_projected_pins(
        np.ascontiguousarray(users), x, mercator_y / (2 * np.pi) * world_size_px, world_size_px
    )


@jit_kernel
def _declutter_projected_pins(
    users: NDArray[np.int32], x: Any, y: Any, world_size_px: float
) -> NDArray[np.bool_]:
    is_shown, first_pin = np.ones(len(users), np.bool_), 0
    for pin in range(len(users)):
        first_pin = first_pin if users[first_pin] == users[pin] else pin
        for higher_pin in range(first_pin, pin):
            x_distance = abs(x[pin] - x[higher_pin])
            if is_shown[higher_pin] and abs(y[pin] - y[higher_pin]) < PIN_SIZE_PX:
                is_shown[pin] &= not (x_distance < PIN_SIZE_PX or world_size_px - x_distance < PIN_SIZE_PX)
    return is_shown
