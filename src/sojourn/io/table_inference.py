"""Inference of the table and the user that a block of cells belongs to."""

import re
from dataclasses import replace
from pathlib import PurePath

import polars as pl

from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.core.tables import DERIVED_TABLE_COLUMNS, FIXES, HIDDEN_PINS, STOPS, TABLES, VISITS, TableSchema
from sojourn.io.blocks import DerivedTableError, NothingToReadError, RowBlock
from sojourn.io.column_matching import (
    find_known_columns,
    infer_table_from_headers,
    match_columns,
    normalise_header,
)
from sojourn.io.geometry import add_coordinate_columns
from sojourn.io.options import DEFAULT_USER_ID, ReadConfig

_USER_COLUMN_PATTERN = re.compile(r"id$|user|device|vehicle|person|taxi|name|who|subject|participant|track")


def resolve_block_table(
    block: RowBlock, options: ReadConfig, report: Report
) -> tuple[pl.DataFrame, TableSchema, ReadConfig]:
    """Return the block's cells, its table, and the options to validate it with.

    The inferred table and user are stored in `options`, so that they also apply to the file's later blocks.
    """
    cells = add_coordinate_columns(block.cells)
    if block.table:
        table, options = (
            block.table,
            ReadConfig(user=None if "user" in cells else options.user, timezone="UTC"),
        )
    else:
        if options.table is None:
            _skip_derived_table(cells, report)
            options.table = _infer_table_from_cells(cells, options, report.source).name
        table = TABLES[options.table]
        _validate_table_recognised(cells, table, options)
    has_no_explicit_user = options.user is None or report.assumed_user
    if (
        table in (FIXES, VISITS, STOPS)
        and has_no_explicit_user
        and "user" not in find_known_columns(cells.columns, options)
    ):
        if not block.table:
            _validate_single_user(cells, table, options)
        report.assumed_user = options.user = DEFAULT_USER_ID
    return cells, table, options


def _skip_derived_table(cells: pl.DataFrame, report: Report) -> None:
    for name, columns in DERIVED_TABLE_COLUMNS.items():
        if columns <= set(cells.columns):
            report.table = name
            raise DerivedTableError(
                f"It contains {name}, which are derived again from the fixes. "
                "Visits whose fixes were dropped are in the export of visits."
            )


def _infer_table_from_cells(cells: pl.DataFrame, options: ReadConfig, source: str) -> TableSchema:
    if cells.columns == list(HIDDEN_PINS.required_columns) and PurePath(source).stem == HIDDEN_PINS.name:
        return HIDDEN_PINS  # Exports of the first release have no `hidden` column.
    table = infer_table_from_headers(cells.columns, options)
    mapping = match_columns(cells.columns, table, options, complete=False)
    if table == VISITS and {"place", "lat"} <= mapping.keys() and len(cells):
        # Some track exports have an empty place column.
        places = cells[mapping["place"]].drop_nulls()
        if places.is_empty() or (places.dtype == pl.String and (places == "").all()):
            return FIXES
    return table


def _validate_table_recognised(cells: pl.DataFrame, table: TableSchema, options: ReadConfig) -> None:
    """Raise `NothingToReadError` if so few required columns match that the file is unrelated data."""
    known_columns = find_known_columns(cells.columns, options) & set(table.required_columns)
    if len(known_columns) < min(len(table.required_columns), 2):
        try:
            match_columns(cells.columns, table, replace(options, user=DEFAULT_USER_ID))
        except InputError as error:
            raise NothingToReadError(str(error), error.field) from error


def _validate_single_user(cells: pl.DataFrame, table: TableSchema, options: ReadConfig) -> None:
    """Reject a file without a user column if an unmatched column could identify several users."""
    mapping = match_columns(cells.columns, table, options, complete=False)
    if {"name", "place"} <= mapping.keys():
        place, name = mapping["place"], mapping["name"]
        if place != name and cells.n_unique([place, name]) > 1.5 * cells[place].n_unique():
            del mapping["name"]  # These are not the names of the places.
    for column in cells.drop(*set(mapping.values())).select(~pl.selectors.nested()):
        if _USER_COLUMN_PATTERN.search(
            normalise_header(column.name)
        ) and 1 < column.drop_nulls().n_unique() < len(cells):
            raise InputError(
                f"No user column was recognised. If '{column.name}' identifies the users, set `columns` to "
                f"user={column.name}. If all rows belong to one user, set `user`.",
                field="columns",
            )
