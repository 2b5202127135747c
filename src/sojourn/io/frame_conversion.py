"""Conversion of data frames from any library, or of plain rows, to the Polars columns of a table."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

import polars as pl

from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.core.tables import TableSchema
from sojourn.io.column_matching import match_columns, normalise_header
from sojourn.io.geometry import add_coordinate_columns, convert_geopandas_geometry
from sojourn.io.options import ReadConfig

_TIME_OF_DAY_PATTERN = r"^\s*\d\d?:\d\d(:\d\d)?\s*([AaPp][Mm])?\s*$"
TIME_OF_DAY_SAMPLE_ROWS = 20
NAME_SAMPLE_ROWS = 5000


def extract_input_columns(
    data: Any, table: TableSchema, options: ReadConfig, report: Report
) -> dict[str, pl.Series]:
    """Return the input's columns by schema name. The result is empty if `data` has no columns."""
    try:
        frame = _to_polars(data, table, options)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(f"The {table.name} are not a table: {error}") from error
    if not frame.width:
        return {}
    mapping = match_columns(frame.columns, table, options)
    input_columns = {column_name: frame[header] for column_name, header in mapping.items()}
    explicit_mapping, report.columns = options.columns or {}, mapping
    if options.user is not None and "user" in input_columns and "user" not in explicit_mapping:
        if (user_count := input_columns["user"].drop_nulls().n_unique()) > 1:
            raise InputError(
                f"`user` assigns all rows to one user, but the column '{mapping['user']}' has "
                f"{user_count:,} users. Omit `user` to keep them.",
                field="user",
            )
        del input_columns["user"]
    if (
        "time" in input_columns
        and "time" not in explicit_mapping
        and normalise_header(mapping["time"]).endswith(("date", "day"))
    ):
        _validate_no_unused_time_column(
            frame.drop(*set(mapping.values())).head(TIME_OF_DAY_SAMPLE_ROWS), mapping["time"]
        )
    if (
        {"user", "name"} <= input_columns.keys()
        and "name" not in explicit_mapping
        and _is_user_name_column(input_columns)
    ):
        report.record_adjustment(
            f"the column '{input_columns.pop('name').name}' names people, not places, and is ignored",
            len(frame),
        )
    return input_columns


def get_column_names(data: Any) -> list[str]:
    """Return the column names of any input that `extract_input_columns` accepts, or else an empty list."""
    if isinstance(data, pl.LazyFrame):
        return data.collect_schema().names()
    first_row = data[0] if isinstance(data, list) and data else data
    names = (
        first_row
        if isinstance(first_row, Mapping)
        else getattr(data, "column_names", getattr(data, "columns", ()))
    )
    return list(map(str, names))


def _to_polars(data: Any, table: TableSchema, options: ReadConfig) -> pl.DataFrame:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return add_coordinate_columns(data if isinstance(data, pl.DataFrame) else data.collect())
    if hasattr(data, "to_point_gdf"):  # MovingPandas stores times without their zone.
        data = data.to_point_gdf(return_orig_tz=True)
    if hasattr(data, "iloc"):
        data = convert_geopandas_geometry(data)
        index_names = [name for name in data.index.names if name is not None and name not in data.columns]
        data = (data.reset_index(level=index_names) if index_names else data).rename(columns=str)
        # Unused pandas columns may have types that Polars cannot convert.
        used_columns = set(match_columns(list(data.columns), table, options).values())
        data = data[[name for name in data.columns if name in used_columns or data[name].dtype == "str"]]
        object_columns = {
            name: data[name].map(_serialise_cell) for name in used_columns if data[name].dtype == object
        }
        return pl.DataFrame(data.assign(**object_columns))
    if isinstance(data, Mapping):
        data = {
            name: list(map(_serialise_cell, cells)) if isinstance(cells, list) else cells
            for name, cells in data.items()
        }
    elif isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        data = [{name: _serialise_cell(cell) for name, cell in row.items()} for row in data]
    return add_coordinate_columns(pl.DataFrame(data, infer_schema_length=None))


def _serialise_cell(cell: Any) -> Any:
    """Convert datetimes and UUIDs to text. Polars would apply the first datetime's zone to the column."""
    return cell.isoformat() if isinstance(cell, datetime) else str(cell) if isinstance(cell, UUID) else cell


def _validate_no_unused_time_column(unused_columns: pl.DataFrame, date_header: str) -> None:
    for column in unused_columns.select(pl.col(pl.String, pl.Time)):
        if column.count() and (column.dtype == pl.Time or column.str.contains(_TIME_OF_DAY_PATTERN).all()):
            raise InputError(
                f"The column '{column.name}' looks like the time of day of the dates in '{date_header}'. "
                f"Set `columns` to time={column.name} if it is, and otherwise to time={date_header}.",
                field="columns",
            )


def _is_user_name_column(input_columns: dict[str, pl.Series]) -> bool:
    """Check whether a column with the header `name` is determined by the user and not by the place."""
    if normalise_header(input_columns["name"].name) != "name" or len(input_columns["name"]) < 2:
        return False
    rows = pl.DataFrame(
        {column_name: input_columns[column_name] for column_name in ("user", "place", "name")}
    )
    rows = rows.gather_every(len(rows) // NAME_SAMPLE_ROWS + 1).drop_nulls()
    determines_name = {key: rows.n_unique([key, "name"]) == rows[key].n_unique() for key in ("user", "place")}
    return determines_name["user"] and not determines_name["place"]
