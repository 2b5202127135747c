"""Places from an OpenStreetMap extract. Ways and areas are located at their bounding box centres."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.core.tables import PLACES
from sojourn.io.blocks import BlockBuilder, RowBlock
from sojourn.io.options import ReadConfig
from sojourn.io.sources import InputStream

CATEGORY_TAG_KEYS = ("amenity", "shop", "tourism", "leisure")
_EXCLUDED_TAG_TEXT = (
    "bench waste_basket waste_disposal recycling vending_machine post_box clock drinking_water telephone "
    "bicycle_parking motorcycle_parking parking_space parking_entrance grit_bin picnic_table vacant no"
)
_EXCLUDED_TAG_VALUES = set(_EXCLUDED_TAG_TEXT.split())


def _iter_place_rows(stream: InputStream, report: Report) -> Iterator[tuple[Any, ...]]:
    try:
        import osmium
    except ImportError:
        raise InputError(
            "Reading OpenStreetMap requires osmium. In Sojourn's source directory, run: pip install '.[osm]'"
        ) from None
    source: Any = (
        osmium.io.File(str(stream.path.absolute()), "pbf")
        if stream.path
        else osmium.io.FileBuffer(stream.file.read(), "pbf")
    )
    tag_filter = osmium.filter.KeyFilter(*CATEGORY_TAG_KEYS)
    unmatched_relation_ids: set[int] = set()
    osm_object: Any
    for osm_object in osmium.FileProcessor(source).with_areas(tag_filter).with_filter(tag_filter):
        if osm_object.is_relation():
            unmatched_relation_ids ^= {osm_object.id}
        elif not (osm_object.is_area() and osm_object.from_way()):
            unmatched_relation_ids ^= {osm_object.orig_id()} if osm_object.is_area() else set()
            yield from _parse_osm_object(osm_object, report)
    report.record_skipped("relations that form no whole area inside the extract", len(unmatched_relation_ids))


def _parse_osm_object(osm_object: Any, report: Report) -> Iterator[tuple[Any, ...]]:
    categories = [
        key if value == "yes" else value for key in CATEGORY_TAG_KEYS if (value := osm_object.tags.get(key))
    ]
    category = next((candidate for candidate in categories if candidate not in _EXCLUDED_TAG_VALUES), None)
    if category is None:
        report.record_skipped("benches, bins and the like, which are not destinations", 1)
        return
    if osm_object.is_node():
        place, nodes = f"node/{osm_object.id}", [osm_object]
    elif osm_object.is_way():
        place, nodes = f"way/{osm_object.id}", osm_object.nodes
    else:
        place, nodes = (
            f"relation/{osm_object.orig_id()}",
            [node for ring in osm_object.outer_rings() for node in ring],
        )
    points = [(node.location.lat, node.location.lon) for node in nodes if node.location.valid()]
    centre = [(min(axis) + max(axis)) / 2 for axis in zip(*points, strict=True)] or [None, None]
    yield place, osm_object.tags.get("name"), category, *centre


def read_osm(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    builder = BlockBuilder(
        PLACES, place=pl.String, name=pl.String, category=pl.String, lat=pl.Float64, lon=pl.Float64
    )
    try:
        yield from builder.build_blocks(_iter_place_rows(stream, report))
    except RuntimeError as error:
        raise InputError(f"The OpenStreetMap file is corrupt or truncated: {error}.") from error
