"""Covariates that are known in advance, such as holidays, promotions and closures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from sojourn.core.errors import InputError
from sojourn.core.local_time import DAY_US
from sojourn.core.reports import Report
from sojourn.core.tables import SERIES
from sojourn.io import value_parsing
from sojourn.io.column_matching import match_columns
from sojourn.io.options import ReadConfig
from sojourn.io.reading import read_raw_table
from sojourn.io.time_parsing import to_steps
from sojourn.timeseries.activity.frequency import Frequency, IntArray
from sojourn.timeseries.activity.series_matrix import (
    FloatArray,
    SeriesMatrix,
    validate_matrix_size,
    validate_time_dtype,
)

MAX_COVARIATES = 20
MIN_COMPLETE_FRACTION = 0.95


def parse_series_times(column: pl.Series, frequency: Frequency, table_name: str) -> pl.Series:
    """Parse `column` to the series' integer times. Times without a zone are in the series' local zone."""
    times = to_steps(
        value_parsing.normalise_missing_values(column),
        ReadConfig(timezone=frequency.zone),
        Report(table_name, ""),
    )
    validate_time_dtype(times, frequency, table_name)
    return times.to_physical()


def match_key_columns(frame: pl.DataFrame) -> dict[str, str]:
    """Map "time", and "node" if present, to the column names of a covariate table."""
    key_columns = match_columns(frame.columns, SERIES, ReadConfig(columns={"value": ""}), complete=False)
    if "time" not in key_columns:
        raise InputError(
            f"`covariates` must have a 'time' column, but has only: {', '.join(frame.columns)}.",
            field="covariates",
        )
    return key_columns


def read_covariates(path: Path, date_order: str | None) -> pl.DataFrame:
    raw_table = read_raw_table(path)
    raw_times = raw_table[match_key_columns(raw_table)["time"]]
    times = to_steps(
        value_parsing.normalise_missing_values(raw_times), ReadConfig(date_order=date_order), Report("", "")
    )
    # Keep unparsable times, so that `build_covariate_table` can quote one in its error.
    return raw_table if times.has_nulls() else raw_table.with_columns(times.alias(raw_times.name))


def build_covariate_table(data: Any, frequency: Frequency) -> pl.DataFrame:
    """Convert `data` to an integer `time`, an optional `node`, and one numeric column per covariate."""
    try:
        frame = data.collect() if isinstance(data, pl.LazyFrame) else pl.DataFrame(data)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"`covariates` must be a table: {error}", field="covariates") from error
    key_columns = match_key_columns(frame)
    keys = [parse_series_times(frame[key_columns["time"]], frequency, "covariates").alias("time")]
    if keys[0].has_nulls():
        invalid_time = frame[key_columns["time"]].filter(keys[0].is_null())[0]
        raise InputError(f"`covariates` has an invalid time: '{invalid_time}'.", field="covariates")
    if "node" in key_columns:
        keys.append(value_parsing.to_text(frame[key_columns["node"]]).alias("node"))
    value_columns = frame.drop(key_columns["time"], key_columns.get("node", key_columns["time"]))
    columns = [_to_numeric_covariate(column) for column in value_columns] or [
        pl.repeat(1.0, len(frame), eager=True).alias("listed")
    ]
    if len(columns) > MAX_COVARIATES:
        raise InputError(
            f"`covariates` has {len(columns)} value columns, but the limit is {MAX_COVARIATES}.",
            field="covariates",
        )
    return pl.DataFrame([*keys, *columns])


def _to_numeric_covariate(column: pl.Series) -> pl.Series:
    """Convert a column to floats. Non-numeric, non-boolean text, such as a holiday name, becomes 1."""
    if column.dtype.is_nested() or column.dtype.is_temporal():
        raise InputError(
            f"The covariate '{column.name}' must contain numbers, booleans or text, not {column.dtype}.",
            field="covariates",
        )
    values = value_parsing.normalise_missing_values(column)
    numbers, booleans = value_parsing.to_grouped_number(values), value_parsing.to_boolean(values)
    if booleans.count() == values.count():
        return booleans.cast(pl.Float64)
    if not numbers.count():
        return values.is_not_null().cast(pl.Float64)
    if len(invalid_values := values.filter(values.is_not_null() & ~numbers.is_finite().fill_null(False))):
        raise InputError(
            f"The covariate '{column.name}' is numeric, but has the invalid value '{invalid_values[0]}'.",
            field="covariates",
        )
    return numbers


@dataclass(frozen=True)
class CovariateEncoder:
    """The centre and scale of each covariate, fitted on the training steps."""

    names: list[str]
    centres: list[float]
    scales: list[float]
    is_complete: list[bool]  # True if nearly every step has a value, so that a missing value does not mean 0.

    @classmethod
    def fit(cls, table: pl.DataFrame | None, matrix: SeriesMatrix) -> CovariateEncoder:
        if table is None:
            return cls([], [], [], [])
        names = [name for name in table.columns if name not in ("time", "node")]
        values = _align_covariates(table, names, matrix, matrix.times).reshape(-1, len(names))
        if np.isnan(values).all():
            raise InputError(
                "No row of `covariates` matches a node and step of the series.", field="covariates"
            )
        is_complete = (~np.isnan(values)).mean(0) >= MIN_COMPLETE_FRACTION
        columns = [
            column[~np.isnan(column)] if is_column_complete else np.nan_to_num(column)
            for column, is_column_complete in zip(values.T, is_complete, strict=True)
        ]
        centres = [float(np.median(column)) for column in columns]
        scales = [float(np.ptp(column)) / 2 or 1.0 for column in columns]
        return cls(names, centres, scales, is_complete.tolist())

    def encode_covariates(
        self, table: pl.DataFrame | None, matrix: SeriesMatrix, times: IntArray, required_steps: slice
    ) -> FloatArray:
        """Return steps by nodes by covariates. Complete covariates must have values in `required_steps`."""
        if table is None:
            return np.zeros((len(times), len(matrix.nodes), 0), np.float32)
        if missing_names := [name for name in self.names if name not in table.columns]:
            raise InputError(
                f"`covariates` has no column '{missing_names[0]}', which the forecaster was fitted with.",
                field="covariates",
            )
        values = _align_covariates(table, self.names, matrix, times)
        is_missing = np.isnan(values[required_steps]).all(1) & np.array(self.is_complete)
        if is_missing.any():
            step, column = np.argwhere(is_missing)[0]
            missing_time = matrix.frequency.to_time_column(times[required_steps])[int(step)]
            raise InputError(
                f"The covariate '{self.names[column]}' has no value for {missing_time}. "
                "`covariates` must cover the steps to forecast.",
                field="covariates",
            )
        values = np.where(np.isnan(values), np.multiply(self.centres, self.is_complete), values)
        scaled_values = ((values - self.centres) / self.scales).astype(np.float32)
        return np.broadcast_to(scaled_values, (len(times), len(matrix.nodes), len(self.names)))


def _align_covariates(
    table: pl.DataFrame, names: list[str], matrix: SeriesMatrix, times: IntArray
) -> FloatArray:
    """Align `table` with `times`, with NaN for missing values.

    A row applies to the step that contains its time, and a date applies to all steps of that day.
    """
    frequency, row_times = matrix.frequency, table["time"].to_numpy()
    starts = times
    # Days and months vary in length.
    span_length = frequency.step_duration * (1.04 if frequency.step_duration >= DAY_US else 1)
    if (
        frequency.axis != "number"
        and frequency.step_duration < DAY_US
        and not (frequency.to_local_times(row_times) % DAY_US).any()
    ):
        starts = frequency.to_local_times(times) // DAY_US
        row_times = frequency.to_local_times(row_times) // DAY_US
        span_length = 1
    span_starts, step_spans = np.unique(starts, return_inverse=True)
    row_spans = np.searchsorted(span_starts, row_times, "right") - 1
    in_span = (row_spans >= 0) & (row_times - span_starts[row_spans] < span_length)
    nodes = table["node"] if "node" in table.columns else pl.Series(dtype=pl.String).clear(len(table))
    is_global, node_codes = nodes.is_null().to_numpy(), nodes.cast(pl.Enum(matrix.nodes), strict=False)
    node_count = 1 if is_global.all() else len(matrix.nodes)
    validate_matrix_size(len(times), node_count * len(names))
    values = table.select(names).to_numpy().astype(np.float32)
    aligned_values = np.full((len(span_starts), node_count, len(names)), np.nan, np.float32)
    np.fmax.at(aligned_values, row_spans[in_span & is_global], values[in_span & is_global, None])
    is_node_specific = in_span & node_codes.is_not_null().to_numpy()
    np.fmax.at(
        aligned_values,
        (row_spans[is_node_specific], node_codes.to_physical().fill_null(0).to_numpy()[is_node_specific]),
        values[is_node_specific],
    )
    return aligned_values[step_spans]
