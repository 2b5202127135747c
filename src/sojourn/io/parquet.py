"""Parquet and GeoParquet, including the Overture and Foursquare OS Places catalogues."""

from collections.abc import Iterator

import polars as pl

from sojourn.core import progress
from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.core.tables import PLACES
from sojourn.io.blocks import RowBlock, build_numbered_block
from sojourn.io.geometry import add_coordinate_columns
from sojourn.io.limits import validate_column_count, validate_row_count
from sojourn.io.options import ReadConfig
from sojourn.io.sources import InputStream

ROWS_PER_READ = 1_000_000
MAX_CELLS_PER_READ = 32_000_000
MAX_ROWS_PER_BYTE = 20


def read_parquet(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    try:
        source = stream.path.absolute() if stream.path else stream.file.read()
        rows = pl.scan_parquet(source, glob=False)
        schema = rows.collect_schema()
        validate_column_count(len(schema))
        row_count, catalogue_columns = (
            rows.select(pl.len()).collect().item(),
            _select_catalogue_columns(schema),
        )
        validate_row_count(row_count, stream.size_bytes or stream.file.tell(), MAX_ROWS_PER_BYTE)
        slice_length = min(ROWS_PER_READ, MAX_CELLS_PER_READ // max(len(catalogue_columns or schema), 1))
        with progress.track_step("Reading rows", row_count) as advance:
            for start in range(0, max(row_count, 1), slice_length):
                cells = rows.slice(start, slice_length).select(catalogue_columns or pl.all()).collect()
                yield build_numbered_block(
                    add_coordinate_columns(cells), start, PLACES if catalogue_columns else None
                )
                advance(len(cells))
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The Parquet file is corrupt or truncated: {error}") from error


def _select_catalogue_columns(schema: pl.Schema) -> list[pl.Expr]:
    """Return the place columns of a known catalogue, or an empty list. Extracts often lack some columns."""
    if "fsq_place_id" in schema and not {"user", "user_id"} & set(schema):
        columns = [pl.col("fsq_place_id").alias("place"), pl.col("^name$")]
        if isinstance(schema.get("fsq_category_labels"), pl.List):
            # A label is a path, such as "Dining and Drinking > Cafe, Coffee, and Tea House > Café".
            columns.append(
                pl.col("fsq_category_labels").list.first().str.split(" > ").list.last().alias("category")
            )
        if "date_closed" in schema:
            columns.append(pl.col("date_closed").is_not_null().alias("closed"))
    elif "id" in schema and isinstance(schema.get("names"), pl.Struct):
        columns = [pl.col("id").alias("place"), pl.col("names").struct["primary"].alias("name")]
        category_columns = [
            pl.col(name).struct["primary"]
            for name in ("categories", "taxonomy")
            if isinstance(schema.get(name), pl.Struct)
        ]
        category_columns += [pl.col("basic_category")] * ("basic_category" in schema)
        if category_columns:
            columns.append(pl.coalesce(category_columns).alias("category"))
        if "operating_status" in schema:
            columns.append(pl.col("operating_status").str.contains("closed").alias("closed"))
    else:
        return []
    return [*columns, pl.col("^(latitude|longitude|geometry|bbox)$")]
