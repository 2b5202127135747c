"""A series as a matrix of steps by nodes, with NaN for gaps."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.errors import InputError, TooLittleDataError
from sojourn.core.local_time import get_timezone
from sojourn.core.reports import Report
from sojourn.core.tables import SERIES
from sojourn.io.frame_conversion import extract_input_columns
from sojourn.io.options import ReadConfig
from sojourn.io.table_validation import validate_table
from sojourn.timeseries.activity.frequency import Frequency, IntArray, infer_frequency

FloatArray = NDArray[np.float32]

MAX_CELLS = 50_000_000
MAX_ABSOLUTE_VALUE = 1e15  # Its square fits in float32.
MAX_CONFLICT_FRACTION = 0.02  # Of the rows. Repeated hours and resent batches are below it, raw events above.
MIN_OBSERVED_FRACTION = 0.1  # Of the steps.


@dataclass(frozen=True)
class SeriesMatrix:
    nodes: list[str]
    times: IntArray
    values: FloatArray
    frequency: Frequency
    time_dtype: pl.DataType  # The dtype of the input's time column.
    notes: list[str] = field(default_factory=list)

    @property
    def is_count_data(self) -> bool:
        return not ((self.values < 0) | (self.values % 1 > 0)).any()

    @property
    def observed_steps(self) -> IntArray:
        """The indices of the steps in which at least one node has a value."""
        return np.flatnonzero(~np.isnan(self.values).all(1))

    def take_first_steps(self, step_count: int) -> SeriesMatrix:
        return replace(self, times=self.times[:step_count], values=self.values[:step_count])

    def to_time_column(self, times: IntArray) -> pl.Series:
        """Convert `times` to a column with the input's time dtype."""
        labels, dtype = self.frequency.to_time_column(times), self.time_dtype
        if isinstance(dtype, pl.Datetime) and dtype.time_zone:
            return labels.dt.convert_time_zone(dtype.time_zone).dt.cast_time_unit(dtype.time_unit)
        if dtype.is_temporal():
            return labels.cast(dtype)
        cast_labels = labels.cast(dtype, strict=False) if self.frequency.axis == "number" else labels
        return cast_labels if dtype.is_numeric() and not cast_labels.has_nulls() else labels


def build_series_matrix(
    series: Any, *, timezone: str | None = None, missing: str = "gap", frequency: Frequency | None = None
) -> SeriesMatrix:
    """Validate a series and convert it to a matrix.

    Args:
        series: A table of `node`, `time` and `value`. A `SeriesMatrix` is returned unchanged.
        timezone: The local time zone of a series of instants.
        missing: Whether an absent row is a "gap" or a "zero".
        frequency: A known frequency, against which the times are validated. By default it is inferred.
    """
    if isinstance(series, SeriesMatrix):
        return series
    if missing not in ("gap", "zero"):
        raise InputError(f"`missing` must be 'gap' or 'zero', not '{missing}'.", field="missing")
    rows, time_dtype, notes = _validate_series_rows(series)
    input_times = rows["time"]
    if missing == "gap":
        rows = rows.drop_nulls("value")
    times_per_row = rows["time"].to_physical()
    observed_times = times_per_row.unique().sort().to_numpy()
    if not rows["value"].count() or len(observed_times) < (1 if frequency else 2):
        raise TooLittleDataError("The series must have values at two or more distinct times.")
    is_frequency_inferred = frequency is None  # Otherwise the notes were logged during fitting.
    if frequency is None:
        zone = _resolve_timezone(rows["time"].dtype, time_dtype, timezone)
        frequency = infer_frequency(observed_times, is_temporal=rows["time"].dtype.is_temporal(), zone=zone)
        frequency = replace(frequency, closed=()) if missing == "zero" else frequency
    validate_time_dtype(rows["time"], frequency, "series")
    times, nodes = frequency.fill_missing_steps(observed_times), rows["node"].unique().sort().to_list()
    validate_matrix_size(len(times), len(nodes))
    if missing == "gap" and (step_count := input_times.n_unique()) < MIN_OBSERVED_FRACTION * len(times):
        raise InputError(
            f"Only {step_count:,} of the series' {len(times):,} steps of {frequency} have a row. Check for "
            "an outlying date, or set `missing` to 'zero' if an absent row means zero.",
            field="missing",
        )
    node_indices = rows["node"].cast(pl.Enum(nodes)).to_physical().to_numpy()
    cell_indices = np.searchsorted(times, times_per_row.to_numpy()) * len(nodes) + node_indices
    values = np.full((len(times), len(nodes)), np.nan if missing == "gap" else 0, np.float32)
    notes += _fill_cells(rows, cell_indices, values.reshape(-1))
    if gap_count := int(np.isnan(values).sum()):
        notes.append(
            f"{gap_count:,} of {values.size:,} values are missing and are treated as gaps, not zeros."
        )
    for note in notes if is_frequency_inferred else ():
        logging.getLogger("sojourn").warning("%s", note)
    return SeriesMatrix(nodes, times, values, frequency, time_dtype, notes)


def validate_matrix_size(step_count: int, node_count: int) -> None:
    if step_count * node_count > MAX_CELLS:
        raise InputError(
            f"{node_count:,} nodes over {step_count:,} steps exceed the limit of {MAX_CELLS:,} values. "
            "Use a longer step, a shorter period or fewer nodes."
        )


def validate_time_dtype(times: pl.Series, frequency: Frequency, table_name: str) -> None:
    actual, expected = (
        _describe_time_dtype(column.dtype)
        for column in (times, frequency.to_time_column(np.zeros(0, np.int64)))
    )
    if actual != expected:
        raise InputError(f"The times of the {table_name} are {actual}, but {expected} are expected.")


def _describe_time_dtype(dtype: pl.DataType) -> str:
    if not isinstance(dtype, pl.Datetime):
        return "step numbers"
    return "times with a zone" if dtype.time_zone else "times without a zone"


def _resolve_timezone(
    parsed_dtype: pl.DataType, input_dtype: pl.DataType, timezone: str | None
) -> str | None:
    """Return the local zone of a series, or None if its times have no zone and so are already local."""
    explicit_zone = None if timezone is None else get_timezone(timezone).key
    if not getattr(parsed_dtype, "time_zone", None):
        return None
    return explicit_zone or getattr(input_dtype, "time_zone", None) or "UTC"


def _validate_series_rows(series: Any) -> tuple[pl.DataFrame, pl.DataType, list[str]]:
    """Return the valid rows, the dtype of the input's time column, and notes on rejected rows."""
    report = Report("series", SERIES.name)
    input_columns = extract_input_columns(series, SERIES, ReadConfig(), report)
    rows = validate_table(pl.DataFrame(input_columns), SERIES, ReadConfig(), report)
    is_out_of_range = (rows["value"].abs() > MAX_ABSOLUTE_VALUE).fill_null(False)
    if is_out_of_range.any():
        report.record_rejection(
            f"the value is infinite or beyond {MAX_ABSOLUTE_VALUE:g}", int(is_out_of_range.sum())
        )
        rows = rows.filter(~is_out_of_range)
    if report.kept < report.read / 2:
        raise InputError(str(report))
    return rows, input_columns["time"].dtype if input_columns else pl.Null(), report.format_rejections()


def _fill_cells(rows: pl.DataFrame, cell_indices: IntArray, values: FloatArray) -> list[str]:
    """Write the rows into the flat array `values`, averaging conflicting rows. Return notes on conflicts."""
    row_values = rows["value"].to_numpy().astype(np.float32)
    values[cell_indices] = row_values
    conflict_indices = np.flatnonzero((values[cell_indices] != row_values) & ~np.isnan(row_values))
    if not len(conflict_indices):
        return []
    node, time, _ = rows.row(int(conflict_indices[0]))
    if len(conflict_indices) > max(MAX_CONFLICT_FRACTION * len(rows), 1):
        raise InputError(
            f"A series must have one value per node and time, but {len(conflict_indices):,} rows conflict "
            f"with another row, such as '{node}' at {time}. Sum them first."
        )
    is_conflicting = np.isin(cell_indices, cell_indices[conflict_indices]) & ~np.isnan(row_values)
    conflict_cells, group_indices = np.unique(cell_indices[is_conflicting], return_inverse=True)
    values[conflict_cells] = np.bincount(group_indices, row_values[is_conflicting]) / np.bincount(
        group_indices
    )
    return [
        f"{len(conflict_cells):,} times have several values, such as '{node}' at {time}: their mean is used."
    ]
