"""Google's location histories: Records.json, Semantic Location History, and the phones' Timeline exports."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain
from typing import Any

import polars as pl

from sojourn.core.reports import Report
from sojourn.core.tables import VISITS
from sojourn.io.blocks import (
    BlockBuilder,
    RowBlock,
    create_fix_block_builder,
    get_json_list,
    get_json_value,
    to_scalar_text,
)
from sojourn.io.json_stream import iter_json_items
from sojourn.io.options import ReadConfig
from sojourn.io.sources import InputStream
from sojourn.io.text_decoding import decode_head

OptionalPosition = tuple[float, float] | tuple[None, None]

_MISSING_POSITION = (None, None)
_COORDINATE_PAIR_PATTERN = re.compile(r"(-?[\d.]+)°?\s*,\s*(-?[\d.]+)")
_SEMANTIC_TYPE_CATEGORIES = {"HOME": "Home", "WORK": "Work"}


def _create_visit_block_builder() -> BlockBuilder:
    texts = dict.fromkeys(("place", "time", "end", "name", "category"), pl.String)
    return BlockBuilder(VISITS, **texts, lat=pl.Float64, lon=pl.Float64, private=pl.Boolean)


def _parse_e7_position(
    point: Any, lat_key: str = "latitudeE7", lon_key: str = "longitudeE7"
) -> OptionalPosition:
    """Parse degrees times 1e7. Some exports store negative values as unsigned 32-bit integers."""
    try:
        lat, lon = int(point[lat_key]), int(point[lon_key])
        return (lat - 2**32 * (lat >= 2**31)) / 1e7, (lon - 2**32 * (lon >= 2**31)) / 1e7
    except LookupError, TypeError, ValueError:
        return _MISSING_POSITION


def _parse_coordinate_pair(value: Any) -> OptionalPosition:
    """Parse Android's "48.85°, 2.35°", which may be under `latLng`, or iOS's "geo:48.85,2.35"."""
    with suppress(ValueError):
        if match := _COORDINATE_PAIR_PATTERN.search(str(get_json_value(value, "latLng") or value)):
            return float(match[1]), float(match[2])
    return _MISSING_POSITION


def _get_timestamp(record: Any, key: str) -> str | None:
    return to_scalar_text(record.get(key) or record.get(f"{key}Ms")) if isinstance(record, dict) else None


def _build_visit_row(
    place: Any, start: str | None, end: str | None, name: Any, semantic_type: Any, position: OptionalPosition
) -> tuple[Any, ...]:
    """Build a visit to a private place. A missing place id is derived from the position, to about 10 m."""
    place = to_scalar_text(place) or (
        None if position == _MISSING_POSITION else "geo:{:.4f},{:.4f}".format(*position)
    )
    category = _SEMANTIC_TYPE_CATEGORIES.get(re.split(r"[_ ]", str(semantic_type).upper())[-1])
    return place, start, end, to_scalar_text(name), category, *position, True


def read_records(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    records = iter_json_items(stream, "locations.item", options, report)
    rows = (
        (_get_timestamp(record, "timestamp"), *_parse_e7_position(record), get_json_value(record, "accuracy"))
        for record in records
    )
    return create_fix_block_builder().build_blocks(rows)


def read_semantic_history(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    fix_builder, visit_builder = create_fix_block_builder(), _create_visit_block_builder()
    for item in iter_json_items(stream, "timelineObjects.item", options, report):
        visit, activity = get_json_value(item, "placeVisit"), get_json_value(item, "activitySegment")
        start, end = (
            _get_timestamp(get_json_value(visit or activity, "duration"), f"{endpoint}Timestamp")
            for endpoint in ("start", "end")
        )
        if visit:
            locations = [get_json_value(visit, "location"), *get_json_list(visit, "otherCandidateLocations")]
            location = next(
                (
                    candidate
                    for candidate in locations
                    if get_json_value(candidate, "placeId")
                    or _parse_e7_position(candidate) != _MISSING_POSITION
                ),
                None,
            )
            position = (
                _parse_e7_position(location)
                if _parse_e7_position(location) != _MISSING_POSITION
                else _parse_e7_position(visit, "centerLatE7", "centerLngE7")
            )
            visit_builder.rows.append(
                _build_visit_row(
                    get_json_value(location, "placeId"),
                    start,
                    end,
                    get_json_value(location, "name"),
                    get_json_value(location, "semanticType"),
                    position,
                )
            )
        for time, endpoint in ((start, "startLocation"), (end, "endLocation")):
            if _parse_e7_position(get_json_value(activity, endpoint)) != _MISSING_POSITION:
                fix_builder.rows.append((time, *_parse_e7_position(activity[endpoint]), None))
        for point in get_json_list(visit or activity, "simplifiedRawPath", "points"):
            fix_builder.rows.append(
                (
                    _get_timestamp(point, "timestamp"),
                    *_parse_e7_position(point, "latE7", "lngE7"),
                    get_json_value(point, "accuracyMeters"),
                )
            )
        report.record_skipped(
            "waypoints of activities, which have no times",
            len(get_json_list(activity, "waypointPath", "waypoints")),
        )
        yield from chain(visit_builder.flush_if_full(), fix_builder.flush_if_full())
    yield from chain(visit_builder.flush_rows(), fix_builder.flush_rows())


def _get_path_point_time(point: Any, start: str | None) -> str | None:
    """Return the time of `point`, which iOS stores as minutes since the segment's `start`."""
    with suppress(TypeError, ValueError, OverflowError):
        offset = timedelta(minutes=float(get_json_value(point, "durationMinutesOffsetFromStartTime")))
        return (datetime.fromisoformat(start or "") + offset).isoformat()
    return to_scalar_text(get_json_value(point, "time"))


def read_timeline(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    """Read a Timeline export: an array of segments (iOS), or segments and raw signals (Android)."""
    fix_builder, visit_builder = create_fix_block_builder(), _create_visit_block_builder()
    is_android = decode_head(stream.head).startswith("{")
    for segment in iter_json_items(
        stream, "semanticSegments.item" if is_android else "item", options, report
    ):
        start, end = (
            to_scalar_text(get_json_value(segment, "startTime")),
            to_scalar_text(get_json_value(segment, "endTime")),
        )
        if get_json_value(segment, "visit"):
            top_candidate = get_json_value(segment, "visit", "topCandidate")
            place, position = (
                get_json_value(top_candidate, "placeId") or get_json_value(top_candidate, "placeID"),
                _parse_coordinate_pair(get_json_value(top_candidate, "placeLocation")),
            )
            visit_builder.rows.append(
                _build_visit_row(
                    place, start, end, None, get_json_value(top_candidate, "semanticType"), position
                )
            )
        for point in get_json_list(segment, "timelinePath"):
            fix_builder.rows.append(
                (
                    _get_path_point_time(point, start),
                    *_parse_coordinate_pair(get_json_value(point, "point")),
                    None,
                )
            )
        report.record_skipped("activities, which only join visits", bool(get_json_value(segment, "activity")))
        yield from chain(visit_builder.flush_if_full(), fix_builder.flush_if_full())
    yield from chain(visit_builder.flush_rows(), fix_builder.flush_rows())
    if is_android:
        signals = iter_json_items(stream, "rawSignals.item.position", options, report)
        yield from fix_builder.build_blocks(
            (
                _get_timestamp(signal, "timestamp"),
                *_parse_coordinate_pair(get_json_value(signal, "LatLng") or signal),
                get_json_value(signal, "accuracyMeters"),
            )
            for signal in signals
        )
