"""Validation of any frame against a table schema. All input passes through it, and every row is counted."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from sojourn.core import local_time
from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.core.tables import EDGES, FIXES, SERIES, VISIT_KINDS, TableSchema
from sojourn.io import time_parsing, value_parsing
from sojourn.io.frame_conversion import extract_input_columns
from sojourn.io.options import LOCAL_TIMEZONE, ReadConfig, ReadOptions

MAX_TEXT_LENGTH = 1000
FUTURE_TIME_REASON = "dated more than a day ahead of the clock"
ZERO_COORDINATES_REASON = "at 0, 0, as a receiver without a signal reports"

_TEXT_COLUMNS = ("user", "friend", "place", "name", "category", "topic", "node", "source", "target")
_DECOMPOSED_PATTERN = r"[\p{Mark}\u1160-\u11ff]"  # Combining marks and Hangul jamo, as macOS writes them.


class _RowValidator:
    """The input columns, the converted columns and the mask of rejected rows."""

    def __init__(
        self, input_columns: dict[str, pl.Series], report: Report, line_numbers: pl.Series | None, data: Any
    ) -> None:
        self.input_columns, self.report, self._line_numbers = input_columns, report, line_numbers
        self._cells = data if report.rejected is not None and isinstance(data, pl.DataFrame) else None
        self.row_count = len(next(iter(input_columns.values())))
        self.output_columns: dict[str, pl.Series] = {}
        self.rejected_mask: pl.Series | None = None

    def reject_rows(self, mask: pl.Series, reason: str, example_column: str | None = None) -> None:
        """Reject the rows in `mask` that are not yet rejected, quoting a value of `example_column`."""
        if not mask.any():
            return
        mask = mask.fill_null(False)
        indices = (mask if self.rejected_mask is None else mask & ~self.rejected_mask).arg_true()
        if len(indices):
            line_numbers = indices + 1 if self._line_numbers is None else self._line_numbers[indices]
            cells = None if self._cells is None else self._cells[indices]
            self.report.reject_rows(
                reason,
                line_numbers,
                cells,
                example_column and str(self.input_columns[example_column][indices[0]]),
            )
            self.rejected_mask = mask if self.rejected_mask is None else mask | self.rejected_mask

    def set_null(self, mask: pl.Series, rule: str, *names: str) -> None:
        if mask.any():
            self.report.record_adjustment(rule, int(mask.sum()))
            for name in names:
                self.output_columns[name] = self.output_columns[name].set(mask.fill_null(False), None)

    def convert_column(self, name: str, parser: Callable[[pl.Series], pl.Series]) -> pl.Series:
        """Parse the column `name`, and return the mask of its unparsable values."""
        values = value_parsing.normalise_missing_values(self.input_columns[name])
        self.output_columns[name] = parser(values)
        return values.is_not_null() & self.output_columns[name].is_null()


def validate_table(
    data: Any, table: TableSchema, options: ReadConfig, report: Report, line_numbers: pl.Series | None = None
) -> pl.DataFrame:
    """Convert `data` to the schema of `table`, and drop invalid rows.

    Args:
        data: A Polars, pandas or Arrow table, or rows or columns that Polars accepts.
        table: The target schema.
        options: Updated with an inferred date order.
        report: Updated with the counts of read, rejected and adjusted rows.
        line_numbers: Each row's number in the report. The default is its 1-based index.
    """
    input_columns = extract_input_columns(data, table, options, report)
    if not input_columns:
        return table.create_empty_frame()
    validator = _RowValidator(input_columns, report, line_numbers, data)
    report.read += validator.row_count
    for name, dtype in table.columns.items():
        validator.output_columns[name] = pl.Series(name, dtype=dtype).clear(validator.row_count)
    try:
        _parse_text_columns(validator, table, options)
        if "lat" in input_columns:
            _parse_coordinates(validator, table)
        for name in ("time", "start", "end", "last_visit"):
            if name not in input_columns:
                continue
            if "date" in input_columns and name != "last_visit":
                input_columns[name] = time_parsing.combine_date_and_time(
                    value_parsing.normalise_missing_values(input_columns[name]), input_columns["date"]
                )
            if table in (SERIES, EDGES):
                _parse_step_column(validator, table, options)
            else:
                _parse_time_column(validator, name, table, options)
        _parse_remaining_columns(validator, table)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"A column has a type that cannot be used: {str(error).splitlines()[0]}") from error
    frame = pl.DataFrame({name: validator.output_columns[name] for name in table.columns})
    return frame if validator.rejected_mask is None else frame.filter(~validator.rejected_mask)


def validate_frame(data: Any, table: TableSchema, options: ReadOptions) -> tuple[pl.DataFrame, Report]:
    """Validate a caller's frame. Rejected rows are also logged, since the caller may ignore the report."""
    report = Report("frame", table.name)
    valid_frame = validate_table(data, table, ReadConfig(**options), report)
    if report.left_out:
        logging.getLogger("sojourn").warning("%s", report)
    return valid_frame, report


def get_valid_time_range() -> tuple[int, int]:
    """Return the earliest and latest valid instants, in microseconds since the Unix epoch."""
    return local_time.DAY_US, local_time.get_current_time() + local_time.DAY_US


def _parse_text_columns(validator: _RowValidator, table: TableSchema, options: ReadConfig) -> None:
    if "user" in table.columns and "user" not in validator.input_columns and options.user is not None:
        validator.input_columns["user"] = pl.repeat(str(options.user), validator.row_count, eager=True)
    if "topic" in validator.input_columns and validator.input_columns["topic"].dtype == pl.List:
        validator.input_columns["topic"] = (
            validator.input_columns["topic"].cast(pl.List(pl.String)).list.join(", ")
        )
    for name in _TEXT_COLUMNS:
        if name in validator.input_columns:
            text = value_parsing.to_text(validator.input_columns[name])
            if name in ("name", "category") and text.str.contains(_DECOMPOSED_PATTERN).any():
                text = text.str.normalize("NFC")  # Ids are never changed.
            validator.output_columns[name] = text
            if name in table.required_columns:
                validator.reject_rows(text.is_null(), f"no {name}")
            validator.reject_rows(text.str.contains("\0", literal=True), f"{name} holds a NUL character")
            if (text.str.len_bytes() > MAX_TEXT_LENGTH).any():
                validator.reject_rows(
                    text.str.len_chars() > MAX_TEXT_LENGTH,
                    f"{name} longer than {MAX_TEXT_LENGTH:,} characters",
                )
    if "friend" in validator.input_columns:
        validator.reject_rows(
            validator.output_columns["user"] == validator.output_columns["friend"], "a user's own friend"
        )


def _is_valid_degrees_column(column: pl.Series, limit: float) -> bool:
    """Check for the common case, floats within `limit` and no nulls, which needs no conversion."""
    if column.dtype != pl.Float64 or column.has_nulls() or column.is_empty():
        return False
    return all(
        bool(abs(part).max() <= limit)
        for part in (chunk.to_numpy() for chunk in column.get_chunks())
        if len(part)
    )


def _parse_coordinates(validator: _RowValidator, table: TableSchema) -> None:
    if (
        all(
            map(
                _is_valid_degrees_column,
                (validator.input_columns["lat"], validator.input_columns["lon"]),
                (90, 180),
                strict=False,
            )
        )
        and not (validator.input_columns["lat"] == 0).any()
    ):
        validator.output_columns |= {name: validator.input_columns[name] for name in ("lat", "lon")}
        return
    for name, hemispheres in (("lat", "NS"), ("lon", "EW")):
        validator.reject_rows(
            validator.convert_column(name, partial(value_parsing.to_degrees, hemispheres=hemispheres)),
            f"unreadable {name}",
            name,
        )
    if value_parsing.is_e7_encoded(validator.output_columns["lat"], validator.output_columns["lon"]):
        validator.report.record_adjustment(
            "the coordinates are whole ten-millionths of a degree (E7)", validator.row_count
        )
        validator.output_columns |= {name: validator.output_columns[name] / 1e7 for name in ("lat", "lon")}
    lat, lon = validator.output_columns["lat"], validator.output_columns["lon"]
    is_out_of_range = (lat.abs() > 90) | (lon.abs() > 180)
    if is_out_of_range.any():
        # A few such rows are rejected. If there are many, the rows that are in range are suspect too.
        is_valid_if_swapped = is_out_of_range & (lat.abs() <= 180) & (lon.abs() <= 90)
        if is_valid_if_swapped.sum() > 0.1 * lat.count() and not ((lon.abs() > 90) & ~is_out_of_range).any():
            raise InputError(
                f"The columns '{lat.name}' and '{lon.name}' look swapped: "
                f"{lat.filter(is_valid_if_swapped)[0]} is not a latitude. "
                f"To swap them, set `columns` to lat={lon.name} and lon={lat.name}.",
                field="columns",
            )
        validator.reject_rows(is_out_of_range, "coordinates out of range")
    validator.reject_rows(lat.is_null() != lon.is_null(), "only one of lat and lon")
    if table == FIXES:
        validator.reject_rows(lat.is_null(), "no position")
        validator.reject_rows((lat == 0) & (lon == 0), ZERO_COORDINATES_REASON)
    else:
        validator.set_null((lat == 0) & (lon == 0), "the position 0, 0 is taken as unknown", "lat", "lon")


def _parse_step_column(validator: _RowValidator, table: TableSchema, options: ReadConfig) -> None:
    """Parse a series' times, which may be step numbers, wall-clock times or future instants."""
    validator.reject_rows(
        validator.convert_column(
            "time", lambda column: time_parsing.to_steps(column, options, validator.report)
        ),
        "unreadable time",
        "time",
    )
    if "time" in table.required_columns:
        validator.reject_rows(validator.output_columns["time"].is_null(), "no time")


def _parse_time_column(validator: _RowValidator, name: str, table: TableSchema, options: ReadConfig) -> None:
    null_coordinates = pl.Series(dtype=pl.Float64).clear(validator.row_count)
    lat, lon = (
        validator.output_columns.get("lat", null_coordinates),
        validator.output_columns.get("lon", null_coordinates),
    )
    is_unparsable = validator.convert_column(
        name, lambda column: time_parsing.to_instants(column, lat, lon, options, validator.report)
    )
    if name not in table.required_columns:
        validator.set_null(is_unparsable, f"the {name} is unreadable, and taken as unknown")
        return
    if options.timezone == LOCAL_TIMEZONE:
        validator.reject_rows(
            is_unparsable & lat.is_null(), "no coordinates to take the local time zone from"
        )
    validator.reject_rows(is_unparsable, f"unreadable {name}", name)
    instants = validator.output_columns[name].to_physical()
    validator.reject_rows(instants.is_null(), f"no {name}")
    earliest, latest = get_valid_time_range()
    validator.reject_rows(instants > latest, FUTURE_TIME_REASON)
    validator.reject_rows(instants < earliest, "dated 1970-01-01 or earlier, as an unset clock does")


def _parse_remaining_columns(validator: _RowValidator, table: TableSchema) -> None:
    for name in ("private", "closed", "deleted", "accepted", "hidden"):
        if name in validator.input_columns:
            validator.reject_rows(
                validator.convert_column(name, value_parsing.to_boolean),
                f"{name} is neither true nor false",
                name,
            )
    if "hidden" in validator.input_columns:
        validator.reject_rows(~validator.output_columns["hidden"], "hidden is false")
    if "accuracy_m" in validator.input_columns:
        is_unparsable = validator.convert_column("accuracy_m", value_parsing.to_grouped_number)
        is_invalid = is_unparsable | (validator.output_columns["accuracy_m"] < 0).fill_null(False)
        validator.set_null(is_invalid, "the accuracy is unclear, and taken as unknown", "accuracy_m")
    for name in ("value", "weight"):
        if name in validator.input_columns:
            validator.reject_rows(
                validator.convert_column(name, value_parsing.to_grouped_number), f"unreadable {name}", name
            )
    if "end" in validator.input_columns and "duration" in table.columns:
        validator.output_columns["duration"] = value_parsing.to_duration(
            validator.output_columns["end"] - validator.output_columns["time"]
        )
    elif "end" in validator.input_columns:
        validator.reject_rows(
            validator.output_columns["end"] <= validator.output_columns["start"], "ends before it starts"
        )
    if "duration" in validator.input_columns:
        validator.set_null(
            validator.convert_column("duration", value_parsing.to_duration),
            "the duration is unclear, and taken as unknown",
        )
    if "kind" in validator.input_columns:
        validator.convert_column("kind", lambda column: column.cast(pl.String).str.to_lowercase())
        validator.reject_rows(
            ~validator.output_columns["kind"].is_in(VISIT_KINDS), "kind is neither visit nor view", "kind"
        )
    if "kind" in validator.output_columns:
        validator.output_columns["kind"] = validator.output_columns["kind"].fill_null(VISIT_KINDS[0])
