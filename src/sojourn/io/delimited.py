"""CSV and other delimited text, including spreadsheet exports and hand-edited files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, product
from typing import NamedTuple

import polars as pl

from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.core.tables import INSTANT_DTYPE
from sojourn.io.blocks import NothingToReadError, RowBlock, build_numbered_block
from sojourn.io.column_matching import find_known_columns, infer_table_from_headers, match_columns
from sojourn.io.formula_escaping import unescape_formulas
from sojourn.io.limits import MAX_CELLS_PER_BLOCK, MAX_COLUMN_COUNT, validate_column_count
from sojourn.io.options import ReadConfig
from sojourn.io.sources import InputStream
from sojourn.io.text_decoding import (
    MAX_LINE_LENGTH,
    decode_head,
    iter_line_blocks,
    iter_utf8_chunks,
    split_block,
)

SEPARATORS = ",;\t|"
MAX_HEADER_SEARCH_LINES = 50
SAMPLE_SIZE = 100_000
MAX_LINES_PER_BLOCK = 1_000_000
MAX_CELLS_PER_BYTE = 10  # A complete row has a separator for each cell.

_NUMBER_PATTERN, _CELL_PATTERN = r"-?[\d.]+(e-?\d+)?", r"[^\t\n]*"
_ISO_TIME_PATTERN = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?"
# Data sets without a header: Foursquare New York and Tokyo, and SNAP's Gowalla and Brightkite.
_FOURSQUARE_ROW_PATTERN = (
    rf"({_CELL_PATTERN}\t){{4}}{_NUMBER_PATTERN}\t{_NUMBER_PATTERN}\t-?\d+\t"
    r"\w{3} \w{3} \d\d [\d:]{8} [+-]\d{4} \d{4}\s"
)
_SNAP_ROW_PATTERN = (
    rf"{_CELL_PATTERN}\t{_ISO_TIME_PATTERN}Z\t{_NUMBER_PATTERN}\t{_NUMBER_PATTERN}\t{_CELL_PATTERN}\n"
)
_HEADERLESS_FORMATS = {
    _FOURSQUARE_ROW_PATTERN: "user place category_code category lat lon offset time",
    _SNAP_ROW_PATTERN: "user time lat lon place",
}


class _CsvLayout(NamedTuple):
    separator: str
    headers: list[str]
    first_data_line: int  # 1-based.


def read_delimited(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    head = decode_head(stream.head) + "\n"
    implicit_header = next(
        (names for pattern, names in _HEADERLESS_FORMATS.items() if re.match(pattern, head)), None
    )
    blocks = iter_line_blocks(iter_utf8_chunks(stream, options.encoding), quoted=not implicit_header)
    first_block = next(blocks, b"")
    layout = (
        _CsvLayout("\t", implicit_header.split(), 1)
        if implicit_header
        else _detect_layout(first_block, options)
    )
    line_number, byte_offset = layout.first_data_line, 0
    for _ in range(line_number - 1):
        byte_offset = first_block.find(b"\n", byte_offset) + 1 or len(first_block)
    for body in _limit_cell_count(
        chain([first_block], blocks), len(layout.headers), quoted=not implicit_header
    ):
        block = _parse_typed_rows(body, byte_offset, layout, line_number, options)
        line_count = len(block.cells) if block else body.count(b"\n", byte_offset)
        block = block or _parse_text_rows(body[byte_offset:], layout, line_number, report)
        stream.budget.consume_rows(max(line_count - len(block.cells), 0))  # Empty lines count too.
        yield block
        line_number, byte_offset = line_number + line_count, 0


def _limit_cell_count(blocks: Iterable[bytes], column_count: int, *, quoted: bool) -> Iterator[bytes]:
    """Split blocks by their cell count, since a short or empty line is padded to the header's width."""
    max_line_count = min(MAX_CELLS_PER_BLOCK // max(column_count, 1), MAX_LINES_PER_BLOCK)
    for block in blocks:
        line_count = block.count(b"\n")
        if line_count <= max_line_count:
            yield block
        elif line_count * column_count <= max(MAX_CELLS_PER_BYTE * len(block), 4 * MAX_CELLS_PER_BLOCK):
            yield from split_block(block, max_line_count, quoted=quoted)
        else:
            raise InputError(f"The header has {column_count:,} columns, but most rows have far fewer cells.")


def _detect_layout(first_block: bytes, options: ReadConfig) -> _CsvLayout:
    """Find the header line and separator that match the most schema columns."""
    lines = first_block[: 2 * MAX_LINE_LENGTH].decode(errors="ignore").split("\n")[:MAX_HEADER_SEARCH_LINES]
    if not "".join(lines).strip():
        raise NothingToReadError("The file is empty.")
    layouts = []
    for (next_line_number, line), separator in product(enumerate(lines, 2), SEPARATORS):
        cells, stripped_line = [], line.replace("\r", " ").rstrip(" ")
        with suppress(csv.Error):  # A cell is longer than `csv.field_size_limit()`.
            cells = next(csv.reader([stripped_line], delimiter=separator, skipinitialspace=True), [])
        if len(cells) > MAX_COLUMN_COUNT:  # A spreadsheet may pad each row to its 16,384 columns.
            while cells and not cells[-1]:
                cells.pop()
        layouts.append(_CsvLayout(separator, [cell.strip() for cell in cells], next_line_number))

    def score_layout(layout: _CsvLayout) -> tuple[int, ...]:
        return (
            len(find_known_columns(layout.headers, options)),
            any(layout.headers),
            -layout.first_data_line,
            len(layout.headers),
        )

    layout = max(layouts, key=score_layout)
    validate_column_count(len(layout.headers))
    return layout


def _infer_column_types(sample: bytes, layout: _CsvLayout, options: ReadConfig) -> dict[str, pl.DataType]:
    """Guess numeric types for coordinates, and a time type if the first row has an epoch or an offset."""
    names = _deduplicate_headers(layout.headers)
    types: dict[str, pl.DataType] = dict.fromkeys(names, pl.String())
    first_row = dict(
        zip(
            names,
            sample.decode(errors="ignore").partition("\n")[0].rstrip().split(layout.separator),
            strict=False,
        )
    )
    with suppress(InputError):
        for column_name, header in match_columns(
            names, infer_table_from_headers(names, options), options, complete=False
        ).items():
            if column_name in ("lat", "lon", "accuracy_m"):
                types[header] = pl.Float64()
            elif column_name == "time" and re.fullmatch(
                _ISO_TIME_PATTERN + r"[+-](?!00:00)\d\d:?\d\d", first_row.get(header, "")
            ):
                types[header] = INSTANT_DTYPE
            elif column_name == "time" and re.fullmatch(r"[1-9]\d{9,18}", first_row.get(header, "")):
                types[header] = pl.Int64()
    return types


def _parse_typed_rows(
    body: bytes, byte_offset: int, layout: _CsvLayout, line_number: int, options: ReadConfig
) -> RowBlock | None:
    """Parse `body[byte_offset:]` if each line is one row with the guessed types, or else return None."""
    types = _infer_column_types(body[byte_offset : byte_offset + SAMPLE_SIZE], layout, options)
    has_quotes = body.find(b'"', byte_offset) >= 0
    if has_quotes and f'{layout.separator} "'.encode() in body:
        return None
    try:
        skipped_line_count = body.count(b"\n", 0, byte_offset)
        cells = pl.read_csv(
            body, has_header=False, skip_lines=skipped_line_count, separator=layout.separator, schema=types
        )
    except pl.exceptions.PolarsError:
        return None
    if has_quotes and len(cells) != body.count(b"\n", byte_offset) + (not body.endswith(b"\n")):
        return None
    if all(column.has_nulls() for column in cells):  # There may be empty rows.
        return None
    if any(
        body.find(character, byte_offset) >= 0
        for character in {b" ", b"\t", b"'", b"\xa0"} - {layout.separator.encode()}
    ):
        cells = cells.with_columns(_clean_cells(pl.col(pl.String), body))
    first_column = cells.to_series()
    if first_column.dtype == pl.String and ((first_column == layout.headers[0]) | (first_column == "")).any():
        return None  # The header may be repeated, or a row may contain only spaces.
    return build_numbered_block(cells, line_number - 1)


def _clean_cells(cells: pl.Expr, body: bytes) -> pl.Expr:
    return unescape_formulas(cells.str.strip_chars()) if b"'" in body else cells.str.strip_chars()


def _parse_text_rows(body: bytes, layout: _CsvLayout, line_number: int, report: Report) -> RowBlock:
    """Parse the non-empty rows as text, and reject those with more cells than the header."""
    frame, line_numbers, widths = _split_cells(body, layout.separator, len(layout.headers), line_number)
    frame = frame.select(_clean_cells(pl.all(), body))
    frame.columns = _deduplicate_headers(layout.headers)
    has_content = pl.any_horizontal(pl.all() != "")
    is_header = pl.all_horizontal(pl.nth(index) == header for index, header in enumerate(layout.headers))
    is_data = frame.select((has_content & ~is_header.fill_null(False)).fill_null(False)).to_series()
    is_too_wide = is_data & (widths > frame.width)
    report.read += int(is_too_wide.sum())
    report.reject_rows(
        "more cells than the header has columns", line_numbers.filter(is_too_wide), frame.filter(is_too_wide)
    )
    return RowBlock(frame.filter(is_data & ~is_too_wide), line_numbers.filter(is_data & ~is_too_wide))


def _deduplicate_headers(headers: list[str]) -> list[str]:
    """Append underscores to repeated names. Matching ignores them, and so still detects the ambiguity."""
    names = [
        header.replace("^", "").replace("*", "") or f"_{index}" for index, header in enumerate(headers, 1)
    ]
    first_indices: dict[str, int] = {}
    return [
        name if first_indices.setdefault(name, index) == index else name + "_" * index
        for index, name in enumerate(names)
    ]


def _split_cells(
    body: bytes, separator: str, width: int, first_line: int
) -> tuple[pl.DataFrame, pl.Series, pl.Series]:
    """Return the cells, each row's line number, and each row's cell count without trailing empty cells."""
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    # Polars is much faster, but requires one row per line and quotes around whole cells.
    if f'{separator} "'.encode() not in body:
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_csv(body, has_header=False, separator=separator, schema=schema)
            if len(frame) == body.count(b"\n") + (not body.endswith(b"\n")):
                return (
                    frame,
                    build_numbered_block(frame, first_line - 1).line_numbers,
                    pl.repeat(width, len(frame), eager=True),
                )
    rows, line_numbers, widths = [], [first_line], []
    reader = csv.reader(
        io.StringIO(body.decode(), newline=None), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            if any("\n" in cell and cell.count(separator) >= max(width - 1, 2) for cell in cells):
                raise csv.Error("a quoted cell contains the following rows")
            while cells and not cells[-1].strip():
                cells.pop()
            rows.append(cells[:width] + [""] * (width - len(cells)))
            widths.append(len(cells))
            line_numbers.append(first_line + reader.line_num)
    except csv.Error as error:
        raise InputError(f"The quotes are unbalanced from line {line_numbers[-1]:,}: {error}.") from error
    frame = pl.DataFrame(rows, schema, orient="row")
    return frame, pl.Series(line_numbers[:-1], dtype=pl.Int64), pl.Series(widths, dtype=pl.Int64)
