"""JSON exports of the OwnTracks, Overland and Swarm apps."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from sojourn.core.reports import Report
from sojourn.core.tables import FIXES, VISITS
from sojourn.io.blocks import BlockBuilder, RowBlock, get_json_value, to_scalar_text
from sojourn.io.json_stream import iter_json_items
from sojourn.io.options import DEFAULT_USER_ID, ReadConfig
from sojourn.io.sources import InputStream


def _build_fix_blocks(
    rows: Iterable[tuple[Any, ...]], options: ReadConfig, report: Report
) -> Iterator[RowBlock]:
    """Build blocks from rows of (the app's user name or None, time, lat, lon, accuracy_m)."""

    def resolve_user(app_user: Any) -> str:
        if user := options.user or to_scalar_text(app_user):
            return user
        report.assumed_user = DEFAULT_USER_ID
        return DEFAULT_USER_ID

    builder = BlockBuilder(
        FIXES, user=pl.String, time=pl.String, lat=pl.Float64, lon=pl.Float64, accuracy_m=pl.Float64
    )
    return builder.build_blocks(
        (resolve_user(user), to_scalar_text(time), *other_values) for user, time, *other_values in rows
    )


def parse_owntracks_messages(
    messages: Iterable[Any], options: ReadConfig, report: Report
) -> Iterator[RowBlock]:
    def iter_rows() -> Iterator[tuple[Any, ...]]:
        for message in messages:
            if get_json_value(message, "_type") == "location":
                # A topic is owntracks/USER/DEVICE.
                user = get_json_value(message, "username") or get_json_value(
                    str(get_json_value(message, "topic")).split("/"), 1
                )
                yield user, *(get_json_value(message, key) for key in ("tst", "lat", "lon", "acc"))
            else:
                report.record_skipped("messages that are not locations", 1)

    return _build_fix_blocks(iter_rows(), options, report)


def read_overland(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    return parse_overland_features(
        iter_json_items(stream, "locations.item", options, report), options, report
    )


def parse_overland_features(
    features: Iterable[Any], options: ReadConfig, report: Report
) -> Iterator[RowBlock]:
    def iter_rows() -> Iterator[tuple[Any, ...]]:
        for feature in features:
            properties, point = (
                get_json_value(feature, "properties"),
                get_json_value(feature, "geometry", "coordinates"),
            )
            if point is None or get_json_value(properties, "type") == "trip":
                report.record_skipped("entries that are not locations", 1)
            else:
                yield (
                    get_json_value(properties, "device_id"),
                    get_json_value(properties, "timestamp"),
                    get_json_value(point, 1),
                    get_json_value(point, 0),
                    get_json_value(properties, "horizontal_accuracy"),
                )

    return _build_fix_blocks(iter_rows(), options, report)


def read_swarm(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    """Read check-ins from Swarm's data export or API response. Times are in UTC."""

    def iter_rows() -> Iterator[tuple[Any, ...]]:
        for item in iter_json_items(stream, "items.item", options, report):
            if venue := get_json_value(item, "venue"):
                location = get_json_value(venue, "location") or item
                texts = (
                    get_json_value(venue, "id"),
                    get_json_value(item, "createdAt"),
                    get_json_value(venue, "name"),
                    get_json_value(venue, "categories", 0, "name"),
                )
                # The export marks an off-the-grid check-in by `visibility`, and the API by `private`.
                is_private = get_json_value(item, "visibility") == "private" or any(
                    get_json_value(record, "private") is True for record in (item, venue)
                )
                yield (
                    *map(to_scalar_text, texts),
                    get_json_value(location, "lat"),
                    get_json_value(location, "lng"),
                    is_private,
                )
            else:
                report.record_skipped("check-ins without a venue", 1)

    texts = dict.fromkeys(("place", "time", "name", "category"), pl.String)
    return BlockBuilder(VISITS, **texts, lat=pl.Float64, lon=pl.Float64, private=pl.Boolean).build_blocks(
        iter_rows()
    )
