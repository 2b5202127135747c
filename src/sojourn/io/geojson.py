"""GeoJSON. A feature's properties form one row, and a line with times forms one row per point."""

from collections.abc import Iterable, Iterator
from typing import Any

from sojourn.core.reports import Report
from sojourn.io.blocks import get_json_list, get_json_value

_TIME_LIST_PATHS = (("coordTimes",), ("coordinateProperties", "times"), ("times",), ("timestamps",))
# The geometry takes precedence, and these properties would make the columns ambiguous.
_COORDINATE_NAMES = {"lat", "latitude", "lon", "lng", "long", "longitude"}


def _iter_points(coordinates: Any) -> Iterator[list[Any]]:
    if isinstance(coordinates, list) and coordinates:
        if isinstance(coordinates[0], list):
            for part in coordinates:
                yield from _iter_points(part)
        elif len(coordinates) >= 2:
            yield coordinates


def _compute_bbox_centre(points: list[list[Any]]) -> dict[str, Any]:
    if len(points) == 1:
        return {"lon": points[0][0], "lat": points[0][1]}
    numeric_points = [
        point[:2] for point in points if all(isinstance(value, int | float) for value in point[:2])
    ]
    return {
        axis: (min(values) + max(values)) / 2
        for axis, values in zip(("lon", "lat"), zip(*numeric_points, strict=True), strict=False)
    }


def iter_feature_rows(features: Iterable[Any], report: Report) -> Iterator[dict[str, Any]]:
    for feature in features:
        properties = get_json_value(feature, "properties")
        row = dict(properties) if isinstance(properties, dict) else {}
        if "google_maps_url" in row:  # Their dates are save times, not visit times.
            report.record_skipped("places saved or reviewed in Google Maps", 1)
            continue
        if get_json_value(feature, "id") is not None:
            row.setdefault("id", feature["id"])
        points = list(_iter_points(get_json_value(feature, "geometry", "coordinates")))
        if points:
            row = {name: value for name, value in row.items() if name.lower() not in _COORDINATE_NAMES}
        if "Line" not in str(get_json_value(feature, "geometry", "type")):
            yield row | _compute_bbox_centre(points)
            continue
        times = next((times for path in _TIME_LIST_PATHS if (times := get_json_list(row, *path))), [])
        times = [time for part in times for time in (part if isinstance(part, list) else [part])]
        if len(times) == len(points):
            yield from (
                row | _compute_bbox_centre([point]) | {"time": time}
                for point, time in zip(points, times, strict=True)
            )
        else:
            report.record_skipped("points of lines that have no times", len(points))
