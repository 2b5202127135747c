"""Streaming GPX and TCX parsing. Entity declarations are rejected, and no external resource is loaded."""

import codecs
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from xml.parsers import expat

import polars as pl

from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.core.tables import FIXES
from sojourn.io.blocks import ROWS_PER_BLOCK, FormatReader, RowBlock, build_numbered_block
from sojourn.io.limits import MAX_TOKEN_BYTES
from sojourn.io.options import ReadConfig
from sojourn.io.sources import InputStream
from sojourn.io.text_decoding import build_encoding_error, iter_utf8_chunks

MAX_NESTING_DEPTH = 100
BYTES_PER_PARSE = 1 << 16

PointColumns = tuple[list[str | None], list[str | None], list[str | None]]  # Times, latitudes, longitudes.


class XmlDialect(NamedTuple):
    point_tag: str
    column_index_by_tag: dict[str, int]  # The index in `PointColumns` for each child element's text.
    skipped_tags: dict[str, str | None]  # Tags outside points, with the label to count them under.


GPX_DIALECT = XmlDialect(
    "trkpt",
    {"time": 0},
    {"rtept": "points of routes, which have no times", "wpt": "waypoints", "trk": None, "metadata": None},
)
TCX_DIALECT = XmlDialect(
    "Trackpoint", {"Time": 0, "LatitudeDegrees": 1, "LongitudeDegrees": 2}, {"Lap": None, "CoursePoint": None}
)


def _reject_entity_declaration(*_: Any) -> None:
    raise InputError("The XML declares entities, which Sojourn does not expand. Remove the declarations.")


def _read_chunks(stream: InputStream, encoding: str | None) -> Iterator[bytes]:
    """Yield UTF-8 if `encoding` is given, and otherwise raw bytes, which expat decodes as they declare."""
    read_raw = partial(stream.file.read, BYTES_PER_PARSE)
    for index, block in enumerate(iter_utf8_chunks(stream, encoding) if encoding else iter(read_raw, b"")):
        # Some apps put a blank line before the declaration, which XML forbids.
        block = block if index else block.removeprefix(codecs.BOM_UTF8).lstrip()
        for start in range(0, len(block), BYTES_PER_PARSE):
            yield block[start : start + BYTES_PER_PARSE]


def _parse_chunk(parser: expat.XMLParserType, chunk: bytes, offset: int) -> None:
    """Parse `chunk`, which starts at byte `offset`, and distinguish encoding errors from syntax errors."""
    try:
        parser.Parse(chunk)
    except (expat.ExpatError, LookupError, ValueError) as error:
        cause, error_index = expat.ErrorString(parser.ErrorCode), max(parser.ErrorByteIndex - offset, 0)
        if cause in (expat.errors.XML_ERROR_UNKNOWN_ENCODING, expat.errors.XML_ERROR_INCORRECT_ENCODING) or (
            cause == expat.errors.XML_ERROR_INVALID_TOKEN and not chunk[error_index:][:1].isascii()
        ):
            encoding = "text in the encoding that the XML declares (UTF-8 by default)"
            raise build_encoding_error(parser.ErrorLineNumber, encoding) from error
        raise


def _parse_points(
    stream: InputStream, dialect: XmlDialect, encoding: str | None, report: Report
) -> Iterator[PointColumns]:
    """Yield batches of points. Callbacks dominate the cost, so end tags are counted in the raw bytes."""
    point_tag, column_index_by_tag, skipped_tags = dialect
    columns: PointColumns = [], [], []
    times, lats, lons = columns
    texts: list[str] = []
    target_column: list[str | None] | None = None  # Receives the text since the last start tag.
    depth, is_in_point, add_text = 0, False, texts.append

    def handle_start_tag(tag: str, attributes: dict[str, str]) -> None:
        nonlocal target_column, depth, is_in_point
        depth += 1
        if target_column is not None:
            target_column[-1], target_column, parser.CharacterDataHandler = "".join(texts), None, None
            texts.clear()
        if ":" in tag:
            tag = tag.partition(":")[2]
        if tag == point_tag:
            is_in_point = True
            times.append(None)
            lats.append(attributes.get("lat"))
            lons.append(attributes.get("lon"))
        elif tag in column_index_by_tag:
            if is_in_point and columns[column_index_by_tag[tag]][-1] is None:
                target_column, parser.CharacterDataHandler = columns[column_index_by_tag[tag]], add_text
        elif tag in skipped_tags:
            is_in_point = False
            if label := skipped_tags[tag]:
                report.record_skipped(label, 1)

    parser = expat.ParserCreate("UTF-8" if encoding else None)
    parser.buffer_text = True
    parser.StartElementHandler, parser.EntityDeclHandler = handle_start_tag, _reject_entity_declaration
    offset, last_element_offset, last_byte = 0, 0, b""
    for chunk in _read_chunks(stream, encoding):
        previous_depth = depth
        _parse_chunk(parser, chunk, offset)
        offset += len(chunk)
        if depth > previous_depth:
            last_element_offset = offset
        elif offset - last_element_offset > MAX_TOKEN_BYTES:
            raise InputError(f"An XML tag, text or comment is longer than {MAX_TOKEN_BYTES:,} bytes.")
        ascii_bytes = last_byte + chunk.replace(b"\0", b"")
        depth, last_byte = depth - ascii_bytes.count(b"</") - ascii_bytes.count(b"/>"), ascii_bytes[-1:]
        if depth > MAX_NESTING_DEPTH:
            raise InputError(f"The XML is nested more than {MAX_NESTING_DEPTH} levels deep.")
        if len(times) > ROWS_PER_BLOCK:  # The last point may be unfinished.
            yield times[:-1], lats[:-1], lons[:-1]
            del times[:-1], lats[:-1], lons[:-1]
    parser.Parse(b"", True)
    handle_start_tag("", {})
    yield columns


def build_xml_reader(dialect: XmlDialect) -> FormatReader:
    def read_xml(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
        row_count = 0
        try:
            for columns in _parse_points(stream, dialect, options.encoding, report):
                cells = pl.DataFrame(columns, dict.fromkeys(("time", "lat", "lon"), pl.String), orient="col")
                yield build_numbered_block(cells, row_count, FIXES)
                row_count += len(cells)
        except expat.ExpatError as error:
            raise InputError(f"The XML is corrupt or truncated: {error}.") from error

    return read_xml
