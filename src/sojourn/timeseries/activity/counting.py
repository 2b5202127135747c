"""Event counts per step of local time, and detection of gaps as distinct from true zeros."""

from datetime import timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.local_time import HOUR_US
from sojourn.timeseries.activity.frequency import EPOCH_FIRST_MONDAY, Frequency, IntArray, parse_frequency
from sojourn.timeseries.activity.seasonality import build_seasonalities
from sojourn.timeseries.activity.series_matrix import validate_matrix_size

MIN_GAP_EXPECTED_EVENTS = 25  # A run of zeros is a gap if at least this many events were expected in it.
MIN_PARTIAL_EXPECTED_EVENTS = 5  # The threshold for the uncovered part of the first or last step.


def compute_step_boundaries(frequency: Frequency, first_time: int, last_time: int) -> IntArray:
    """Return the start of each step from `first_time` to `last_time`, and the end of the last step."""
    local_time = frequency.to_local_times(np.array([first_time]))
    if frequency.axis == "month":
        months = frequency.to_axis_positions(np.array([first_time])) // frequency.step * frequency.step
        start = months.astype("M8[M]").astype("M8[us]").astype(np.int64)
    else:
        start = local_time - (local_time - EPOCH_FIRST_MONDAY) % frequency.step
    # A daylight saving transition may skip this local time.
    if frequency.to_local_times(frequency.from_local_times(start)) != start and frequency.axis == "wall":
        start -= frequency.step
    boundaries = frequency.generate_range(
        int(frequency.from_local_times(start)[0]), last_time + 2 * frequency.step_duration + HOUR_US
    )
    start_index, end_index = np.searchsorted(boundaries, [first_time, last_time], "right")
    return boundaries[start_index - 1 : end_index + 1]


def count_events(
    rows: pl.DataFrame, every: str | timedelta, zone: str, since: int | None, until: int | None
) -> tuple[pl.DataFrame, list[str]]:
    """Count `rows` by `node` and step of `time`. Return the series and notes on its gaps."""
    frequency, times = parse_frequency(every, "every", zone), rows["time"].to_physical().to_numpy()
    first_time = int(times.min()) if since is None else since
    last_time = int(times.max()) if until is None else until - 1
    boundaries = compute_step_boundaries(frequency, first_time, last_time)
    nodes = rows["node"].unique().sort()
    step_count = len(boundaries) - 1
    validate_matrix_size(step_count, len(nodes))
    cell_indices = rows["node"].cast(pl.Enum(nodes)).to_physical().to_numpy().astype(np.int64) * step_count
    cell_indices += np.searchsorted(boundaries, times, "right") - 1
    counts = (
        np.bincount(cell_indices, minlength=len(nodes) * step_count)
        .reshape(len(nodes), step_count)
        .astype(float)
    )
    covered_period = None if are_times_rounded(times, boundaries) else (first_time, last_time)
    is_gap, notes = find_gaps(counts.sum(0), boundaries, frequency, covered_period)
    return build_series(nodes, frequency.to_time_column(boundaries[:-1]), is_gap, value=counts), notes


def are_times_rounded(times: IntArray, boundaries: IntArray) -> bool:
    """Return whether most `times` are step starts. They then do not show which part of a step is covered."""
    return bool(np.isin(times, boundaries).mean() > 0.5)


def find_gaps(
    totals: NDArray[np.float64],
    boundaries: IntArray,
    frequency: Frequency,
    covered_period: tuple[int, int] | None,
) -> tuple[NDArray[np.bool_], list[str]]:
    """Return the mask of steps that are outages or extend beyond `covered_period`, and notes on them."""
    step_count = len(totals)
    expected_counts = _compute_expected_counts(
        totals, build_seasonalities(boundaries[:-1], frequency, 1)[0].slots
    )
    is_outage, is_partial = _compute_outage_mask(totals, expected_counts), np.zeros(step_count, bool)
    if step_count > 2 and covered_period:
        first_time, last_time = covered_period
        time_before, time_after = first_time - boundaries[:-1], boundaries[1:] - 1 - last_time
        uncovered_fractions = (time_before.clip(0) + time_after.clip(0)) / np.diff(boundaries)
        is_partial = (uncovered_fractions > 0.1) & (
            uncovered_fractions * expected_counts >= MIN_PARTIAL_EXPECTED_EVENTS
        )
    labels = frequency.to_time_column(boundaries[:-1])
    reasons = {
        "no event was recorded although many were expected": is_outage,
        "the data covers only part of the step": is_partial,
    }
    notes = [
        f"{mask.sum():,} of {step_count:,} steps are gaps: {reason} (first at {labels.filter(mask)[0]})."
        for reason, mask in reasons.items()
        if mask.any()
    ]
    return is_outage | is_partial, notes


def build_series(
    nodes: pl.Series, times: pl.Series, is_gap: NDArray[np.bool_], **columns: NDArray[np.float64]
) -> pl.DataFrame:
    """Build a series from `columns`, which are arrays of nodes by steps. Values in gaps become null."""
    series = nodes.to_frame().join(times.to_frame(), how="cross", maintain_order="left_right")
    return series.with_columns(
        pl.Series(name, np.where(is_gap, np.nan, values).ravel(), nan_to_null=True)
        for name, values in columns.items()
    )


def _compute_expected_counts(totals: NDArray[np.float64], slots: IntArray) -> NDArray[np.float64]:
    """Return the median total of each step's slot, so that a normally inactive slot expects 0 events."""
    table = pl.DataFrame({"total": totals, "slot": slots}).with_row_index()
    # Exclude runs of zeros that last three cycles or more, so that outages do not lower the median.
    run_id = (pl.col("total") > 0).rle_id()
    is_valid = (pl.col("total") > 0) | (pl.len().over(run_id) < 3 * len(np.unique(slots)))
    table = table.with_columns(valid_total=pl.when(is_valid).then("total"))
    slot_median = pl.when(pl.len().over("slot") > 2).then(pl.col("valid_total").median().over("slot"))
    expected_counts: NDArray[np.float64] = table.select(
        slot_median.otherwise(pl.col("total").median()).fill_null(0)
    ).to_numpy()
    return expected_counts[:, 0]


def _compute_outage_mask(
    totals: NDArray[np.float64], expected_counts: NDArray[np.float64]
) -> NDArray[np.bool_]:
    is_zero, run_ids = totals == 0, np.cumsum(totals > 0)
    is_outage: NDArray[np.bool_] = is_zero & (
        np.bincount(run_ids, expected_counts * is_zero)[run_ids] >= MIN_GAP_EXPECTED_EVENTS
    )
    return is_outage
