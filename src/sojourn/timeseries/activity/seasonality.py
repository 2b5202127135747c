"""Seasonalities of a series, and statistics over seasonal lags."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.local_time import DAY_US, MINUTES_PER_DAY, WEEK_US
from sojourn.timeseries.activity.frequency import SATURDAY, Frequency, IntArray
from sojourn.timeseries.activity.series_matrix import FloatArray, SeriesMatrix

MAX_PERIOD = 400
MIN_AUTOCORRELATION_RISE = 0.2  # The rise above the preceding minimum that makes a lag a period.
MIN_SEASONAL_LAGS = 3
NO_SEASONAL_LAG = -1
YEAR_US = round(365.2425 * DAY_US)


class Seasonality(NamedTuple):
    """The slot of each step in a cycle. The seasonal mean averages `lag_count` steps of the same slot."""

    slots: IntArray
    lag_count: int
    fractional_years: NDArray[np.float64] | None = None  # Step dates, if they shift from year to year.


def build_seasonalities(times: IntArray, frequency: Frequency, period: int) -> list[Seasonality]:
    """Return the seasonalities, the main one first. `period` applies only to a series of step numbers."""
    if frequency.axis == "number":
        steps = times // frequency.step
        long_period = 7 * period if period == 24 else 2 * period
        return [
            Seasonality(steps % period, 12),
            Seasonality(steps % long_period, 4),
            Seasonality(steps % period, 1),
        ]
    minutes = frequency.to_week_minutes(times)
    if frequency.step_duration < DAY_US:
        slot_minutes = max(frequency.step_duration * MINUTES_PER_DAY // DAY_US, 1)
        day_slots = minutes % MINUTES_PER_DAY // slot_minutes
        is_weekend = minutes // MINUTES_PER_DAY >= SATURDAY
        return [
            Seasonality(2 * day_slots + is_weekend, 20),
            Seasonality(minutes // slot_minutes, 6),
            Seasonality(day_slots, 2),
        ]
    year_fractions = compute_year_fractions(times, frequency)
    if frequency.step_duration < WEEK_US:
        weekdays = minutes // MINUTES_PER_DAY
        return [
            Seasonality(weekdays, 8),
            Seasonality(weekdays, 2),
            Seasonality((year_fractions * 52).astype(int) * 7 + weekdays, 4),
        ]
    if frequency.axis.startswith("month"):
        slots, years = frequency.to_axis_positions(times) % 12, None
    else:
        slots = (year_fractions * max(YEAR_US // frequency.step_duration, 1)).astype(int)
        years = times / YEAR_US
    return [Seasonality(slots, lag_count, years) for lag_count in (8, 3, 1)]


def compute_year_fractions(times: IntArray, frequency: Frequency) -> NDArray[np.float64]:
    """Return the elapsed fraction of the local year at each time."""
    local_times = frequency.to_local_times(times).astype("M8[us]")
    fractions: NDArray[np.float64] = (local_times - local_times.astype("M8[Y]")).astype(np.int64) / (
        366 * DAY_US
    )
    return fractions


def estimate_period(matrix: SeriesMatrix) -> int:
    """Estimate the period of a series of step numbers from its autocorrelation. Return 1 if there is none."""
    max_period = min(len(matrix.times) // 3, MAX_PERIOD)
    if matrix.frequency.axis != "number" or max_period < 3:
        return 1
    totals = np.nan_to_num(matrix.values - compute_observed_mean(matrix.values)).sum(1, dtype=float)
    steps = np.arange(len(totals))
    totals -= np.polyval(np.polyfit(steps, totals, 1), steps)
    autocovariances = np.array([totals[lag:] @ totals[: len(totals) - lag] for lag in range(max_period + 2)])
    rises = (autocovariances - np.minimum.accumulate(autocovariances)) / max(autocovariances[0], 1e-12)
    previous, current, following = autocovariances[:-2], autocovariances[1:-1], autocovariances[2:]
    peaks = np.flatnonzero((current > previous) & (current >= following) & (current > 0)) + 1
    peaks = peaks[rises[peaks] > MIN_AUTOCORRELATION_RISE + 3 / np.sqrt(len(totals))]
    # Multiples of the period are also peaks, so take the first peak that is close to the maximum.
    return int(peaks[autocovariances[peaks] >= 0.7 * autocovariances[peaks].max()][0]) if len(peaks) else 1


def compute_observed_mean(values: FloatArray, axis: int = 0) -> FloatArray:
    """Return the mean without NaN values, or 0 where all values are NaN."""
    counts = np.maximum((~np.isnan(values)).sum(axis), 1)
    means: FloatArray = (np.nansum(values, axis, dtype=float) / counts).astype(np.float32)
    return means


def find_seasonal_lags(seasonality: Seasonality, *, min_lag: int, backfill_end: int = 0) -> IntArray:
    """Find the latest earlier steps in each step's slot.

    Args:
        seasonality: The slots and the number of lags.
        min_lag: The minimum distance, in steps, between a step and its lags.
        backfill_end: Steps with fewer than `MIN_SEASONAL_LAGS` lags are backfilled with later steps before
            this index, so that a model can also train on the first cycles.

    Returns:
        Step indices as steps by lags, padded with `NO_SEASONAL_LAG`.
    """
    if seasonality.fractional_years is not None:
        return _find_seasonal_lags_by_date(
            seasonality.fractional_years, seasonality.lag_count, min_lag, backfill_end
        )
    step_count = len(seasonality.slots)
    order = np.argsort(seasonality.slots, kind="stable")
    key_stride = step_count + 2 * min_lag + 1
    keys = seasonality.slots * key_stride + np.arange(step_count)
    ranks = np.arange(seasonality.lag_count)
    earlier_positions = np.searchsorted(keys[order], keys - min_lag, "right")[:, None] - 1 - ranks

    def get_step_indices(positions: IntArray, mask: NDArray[np.bool_]) -> IntArray:
        steps = order[positions.clip(0, step_count - 1)]
        is_valid = (
            mask
            & (positions >= 0)
            & (positions < step_count)
            & (seasonality.slots[steps] == seasonality.slots[:, None])
        )
        return np.where(is_valid, steps, NO_SEASONAL_LAG)

    lag_indices = get_step_indices(earlier_positions, np.array(True))
    earlier_counts = (lag_indices != NO_SEASONAL_LAG).sum(1, keepdims=True)
    later_positions = np.searchsorted(keys[order], keys + min_lag)[:, None] + ranks - earlier_counts
    backfill_indices = get_step_indices(
        later_positions, (ranks >= earlier_counts) & (ranks < MIN_SEASONAL_LAGS)
    )
    return np.where(
        (backfill_indices != NO_SEASONAL_LAG) & (backfill_indices < backfill_end),
        backfill_indices,
        lag_indices,
    )


def _find_seasonal_lags_by_date(
    years: NDArray[np.float64], lag_count: int, min_lag: int, backfill_end: int
) -> IntArray:
    """Select from each year the two steps around the date, or the nearest step twice.

    Slots cannot be used, because a year is not an integer number of weeks.
    """
    steps = np.arange(len(years))[:, None]
    year_offsets = np.arange(1, lag_count + 1)
    step_years = np.diff(years).min()

    def find_nearest_steps(dates: NDArray[np.float64]) -> IntArray:
        indices = np.searchsorted(years, dates - step_years / 2).clip(max=len(years) - 1)
        is_valid = (np.abs(years[indices] - dates) <= 0.6 * step_years) & (np.abs(indices - steps) >= min_lag)
        return np.where(is_valid, indices, NO_SEASONAL_LAG)

    lag_blocks = []
    for dates in (years[:, None] - step_years / 4, years[:, None] + step_years / 4):
        earlier_indices = find_nearest_steps(dates - year_offsets)
        backfill_offsets = year_offsets - (earlier_indices != NO_SEASONAL_LAG).sum(1, keepdims=True)
        later_indices = find_nearest_steps(dates + backfill_offsets)
        is_backfilled = (
            (earlier_indices == NO_SEASONAL_LAG)
            & (backfill_offsets > 0)
            & (year_offsets <= MIN_SEASONAL_LAGS)
            & (later_indices < backfill_end)
        )
        lag_blocks.append(np.where(is_backfilled, later_indices, earlier_indices))
    return np.hstack(lag_blocks)


def compute_seasonal_moments(values: FloatArray, lag_indices: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and standard deviation over each step's lags, or NaN where none is observed."""
    counts, means, squared_deviations = np.zeros((3, len(lag_indices), values.shape[1]), np.float32)
    for steps in lag_indices.T:
        lag_values = values[steps]
        is_observed = ~np.isnan(lag_values) & (steps != NO_SEASONAL_LAG)[:, None]
        counts += is_observed
        delta = np.where(is_observed, lag_values - means, 0)  # Welford's update is stable in float32.
        mean_update = delta / np.maximum(counts, 1)
        means += mean_update
        squared_deviations += delta * (delta - mean_update)
    counts[counts == 0] = np.nan
    return means + 0 * counts, np.sqrt(squared_deviations / counts)
