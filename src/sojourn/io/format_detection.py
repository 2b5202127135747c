"""Detection of a file's format from its content. The file name is never used."""

import codecs
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from sojourn.core.reports import Report
from sojourn.io import app_exports, google, xml_trajectories
from sojourn.io.blocks import FormatReader, NothingToReadError, RowBlock, build_record_blocks, get_json_value
from sojourn.io.delimited import read_delimited
from sojourn.io.fit import read_fit
from sojourn.io.geojson import iter_feature_rows
from sojourn.io.geolife import PLT_SIGNATURE, read_plt
from sojourn.io.json_stream import iter_json_items, iter_json_lines
from sojourn.io.options import ReadConfig
from sojourn.io.osm import read_osm
from sojourn.io.parquet import read_parquet
from sojourn.io.sources import HEAD_SIZE_BYTES, InputStream
from sojourn.io.text_decoding import decode_head

JsonObjectSource = Callable[[InputStream, ReadConfig, Report], Iterator[Any]]

UNKNOWN_FORMAT_MESSAGE = (
    "The format is not supported. Sojourn reads CSV, Parquet, JSON, xlsx, GPX, TCX, FIT, GeoJSON, "
    "GeoLife, OpenStreetMap, or an export of Google, OwnTracks, Overland or Swarm."
)


def _build_json_reader(object_source: JsonObjectSource) -> FormatReader:
    """Build a reader that selects the parser for all objects from the first object."""

    def read_json(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
        objects = object_source(stream, options, report)
        first_object = next(objects, None)
        records = chain([first_object] * (first_object is not None), objects)
        if get_json_value(first_object, "_type"):
            return app_exports.parse_owntracks_messages(records, options, report)
        if get_json_value(first_object, "type") == "Feature":
            return build_record_blocks(iter_feature_rows(records, report))
        return build_record_blocks(record if isinstance(record, dict) else {} for record in records)

    return read_json


def _build_json_path_reader(path: str) -> FormatReader:
    return _build_json_reader(lambda stream, options, report: iter_json_items(stream, path, options, report))


def _build_key_pattern(name: str) -> str:
    return rf'"{name}"\s*:\s*'


# Signature offset, signature, format name, reader.
_BINARY_FORMATS: list[tuple[int, bytes, str, FormatReader]] = [
    (0, b"PAR1", "Parquet", read_parquet),
    (8, b".FIT", "FIT", read_fit),
    (6, b"OSMHeader", "OpenStreetMap", read_osm),
]
# Pattern, format name, reader. The first pattern that matches the start of the text is used.
_TEXT_FORMATS: list[tuple[str, str, FormatReader]] = [
    (
        r"<.*<(\w+:)?gpx[\s>]|<(\w+:)?gpx[\s>]",
        "GPX",
        xml_trajectories.build_xml_reader(xml_trajectories.GPX_DIALECT),
    ),
    (
        r"(?=<).*<(\w+:)?TrainingCenterDatabase",
        "TCX",
        xml_trajectories.build_xml_reader(xml_trajectories.TCX_DIALECT),
    ),
    (PLT_SIGNATURE, "GeoLife", read_plt),
    (r'\d{4}-\d\d-\d\dT[\d:]+Z\s+\S+\s+\{"', "OwnTracks", _build_json_reader(iter_json_lines)),
    (r"\{[^\n]*\}[ \t]*[\r\n]\s*\{", "JSON Lines", _build_json_reader(iter_json_lines)),
    (
        rf"\{{.*{_build_key_pattern('timelineObjects')}",
        "Google Semantic Location History",
        google.read_semantic_history,
    ),
    (rf"\{{.*{_build_key_pattern('(semanticSegments|rawSignals)')}", "Google Timeline", google.read_timeline),
    (
        rf"\[.*{_build_key_pattern('(timelinePath|topCandidate|timelineMemory)')}",
        "Google Timeline",
        google.read_timeline,
    ),
    (rf'(?=\{{.*{_build_key_pattern("locations")}).*"Feature"', "Overland", app_exports.read_overland),
    (
        rf'(?=\{{.*{_build_key_pattern("locations")}).*"_type"',
        "OwnTracks",
        _build_json_path_reader("locations.item"),
    ),
    (rf"\{{.*{_build_key_pattern('locations')}", "Google Records", google.read_records),
    (rf"\{{.*{_build_key_pattern('features')}\[", "GeoJSON", _build_json_path_reader("features.item")),
    (
        rf"(?=\{{.*{_build_key_pattern('items')}).*{_build_key_pattern('(venue|timeZoneOffset)')}",
        "Swarm",
        app_exports.read_swarm,
    ),
    (r"\[\s*[\[{\]]", "JSON", _build_json_path_reader("item")),
    (
        rf'\{{.*{_build_key_pattern("type")}"(Feature|LineString|MultiLineString)"',
        "GeoJSON",
        _build_json_path_reader(""),
    ),
]


def detect_format(stream: InputStream) -> tuple[str, FormatReader]:
    for offset, signature, name, reader in _BINARY_FORMATS:
        if stream.head.startswith(signature, offset):
            return name, reader
    text = decode_head(stream.head)
    for pattern, name, reader in _TEXT_FORMATS:
        if re.match(pattern, text, re.DOTALL):
            return name, reader
    if re.match(r'(//|/\*|```)[^\n]*\n[\s\[]*\{\s*"', text):
        raise NothingToReadError("Line 1 is a comment or a code fence, which JSON does not allow. Remove it.")
    # In UTF-16, the bytes of non-Latin letters equal those of control characters.
    is_utf16 = stream.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    control_count = 0 if is_utf16 else len(re.findall(r"[\x01-\x08\x0e-\x1a]", text[:2000]))
    if text.startswith("{") and len(stream.head) < HEAD_SIZE_BYTES:  # A single record is small.
        return "JSON", _build_json_path_reader("")
    if text.startswith(("<", "{", "%PDF")) or control_count > len(text[:2000]) / 30:
        raise NothingToReadError(UNKNOWN_FORMAT_MESSAGE)
    return "CSV", read_delimited
