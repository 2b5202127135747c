"""Blocks of unvalidated rows, which every format reader yields."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import polars as pl

from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.core.tables import FIXES, TableSchema
from sojourn.io.limits import MAX_CELLS_PER_BLOCK, validate_column_count
from sojourn.io.options import ReadConfig
from sojourn.io.sources import InputStream

ROWS_PER_BLOCK = 100_000


class RowBlock(NamedTuple):
    cells: pl.DataFrame
    line_numbers: pl.Series  # Each row's line number in a text table, otherwise its 1-based index.
    # Set if the format determines the table. Columns then have schema names, and naive times are UTC.
    table: TableSchema | None = None


FormatReader = Callable[[InputStream, ReadConfig, Report], Iterator[RowBlock]]


class NothingToReadError(InputError):
    """A file that is intact but has no usable data. It is skipped in a directory or an archive."""


class EmptyTableError(NothingToReadError):
    """A table without rows. It is skipped if another source of the same call has rows."""


class DerivedTableError(NothingToReadError):
    """An export of stays, trips or days. It is skipped wherever it occurs."""


def build_numbered_block(cells: pl.DataFrame, row_offset: int, table: TableSchema | None = None) -> RowBlock:
    return RowBlock(cells, pl.int_range(row_offset + 1, row_offset + 1 + len(cells), eager=True), table)


class BlockBuilder:
    """Collects one table's rows, given as tuples in the order of `column_types`."""

    def __init__(self, table: TableSchema, **column_types: type[pl.DataType]) -> None:
        self._table, self._column_types, self._row_count = table, column_types, 0
        self.rows: list[tuple[Any, ...]] = []

    def flush_if_full(self) -> Iterator[RowBlock]:
        if len(self.rows) >= ROWS_PER_BLOCK:
            yield from self.flush_rows()

    def flush_rows(self) -> Iterator[RowBlock]:
        if self.rows:
            columns = zip(self._column_types.items(), zip(*self.rows, strict=True), strict=True)
            cells = pl.DataFrame(
                [pl.Series(name, values, dtype, strict=False) for (name, dtype), values in columns]
            )
            self.rows.clear()
            yield build_numbered_block(cells, self._row_count, self._table)
            self._row_count += len(cells)

    def build_blocks(self, rows: Iterable[tuple[Any, ...]]) -> Iterator[RowBlock]:
        row_iterator = iter(rows)
        while batch := list(islice(row_iterator, ROWS_PER_BLOCK)):
            self.rows += batch
            yield from self.flush_rows()


def create_fix_block_builder() -> BlockBuilder:
    """Create a builder for rows of (time, lat, lon, accuracy_m)."""
    return BlockBuilder(FIXES, time=pl.String, lat=pl.Float64, lon=pl.Float64, accuracy_m=pl.Float64)


def build_record_blocks(records: Iterable[Mapping[str, Any]]) -> Iterator[RowBlock]:
    """Convert records with arbitrary keys to text columns. Nested values become null."""
    row_count, names = 0, dict[str, None]()
    pending_records: list[Mapping[str, Any]] = []
    for record in records:
        if not record.keys() <= names.keys():
            names.update(dict.fromkeys(record))
            validate_column_count(len(names))
        pending_records.append(record)
        if len(pending_records) >= ROWS_PER_BLOCK or len(pending_records) * len(names) >= MAX_CELLS_PER_BLOCK:
            yield build_numbered_block(_build_text_frame(pending_records, names), row_count)
            row_count, pending_records = row_count + len(pending_records), []
    if pending_records:
        yield build_numbered_block(_build_text_frame(pending_records, names), row_count)


def _build_text_frame(records: list[Mapping[str, Any]], names: Iterable[str]) -> pl.DataFrame:
    """Build text columns, without iterating over `records` for a key that none of them has."""
    present_names, nulls = set().union(*records), pl.Series(dtype=pl.String).clear(len(records))
    return pl.DataFrame(
        [
            pl.Series(name, [to_scalar_text(record.get(name)) for record in records], pl.String)
            if name in present_names
            else nulls.alias(name)
            for name in names
        ]
    )


def to_scalar_text(value: Any) -> str | None:
    return None if value is None or isinstance(value, dict | list) else str(value)


def get_json_value(value: Any, *keys: str | int) -> Any:
    """Return the value at the path `keys` in parsed JSON, or None if there is none."""
    for key in keys:
        try:
            value = value[key]
        except LookupError, TypeError:
            return None
    return value


def get_json_list(value: Any, *keys: str) -> list[Any]:
    """Return the list at the path `keys`, or an empty list if there is none."""
    items = get_json_value(value, *keys)
    return items if isinstance(items, list) else []
