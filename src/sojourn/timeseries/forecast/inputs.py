"""Model inputs. Training, backtests and live forecasts all build them with the same function."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from sojourn.core.local_time import DAY_US, MINUTES_PER_DAY, WEEK_US
from sojourn.timeseries.activity.frequency import SATURDAY, Frequency, IntArray
from sojourn.timeseries.activity.seasonality import (
    build_seasonalities,
    compute_observed_mean,
    compute_seasonal_moments,
    compute_year_fractions,
    find_seasonal_lags,
)
from sojourn.timeseries.activity.series_matrix import FloatArray, SeriesMatrix
from sojourn.timeseries.forecast.covariates import CovariateEncoder

LOOKBACK_STEPS = 32  # The maximum number of rows before an origin that a model may read.
LOOKAHEAD_MARGIN_STEPS = 2  # The maximum number of rows after the last lead that a model may read.
LEVEL_WINDOW_STEPS = 100
GAP_RESIDUAL_DECAY = 0.8  # The fraction of the seasonal residual that persists per step of a gap.


@dataclass(frozen=True)
class ForecastConfig:
    """The settings that are fixed before any model is fitted."""

    nodes: list[str]
    frequency: Frequency
    horizon: int
    loss: str
    missing: str
    period: int
    covariates: CovariateEncoder
    is_non_negative: bool


@dataclass(frozen=True)
class ForecastInputs:
    """Arrays of rows by nodes.

    An origin is the first row to forecast. From that row onwards, a model may read only the fields that are
    known in advance: `seasonal_means` and those after it.
    """

    observed_values: FloatArray  # NaN in gaps and in the future.
    imputed_values: FloatArray
    last_observed: FloatArray
    rolling_mean: FloatArray  # The mean of the last `LEVEL_WINDOW_STEPS` values.
    rolling_absolute_mean: FloatArray  # Their mean absolute value.
    seasonal_means: list[FloatArray]  # Per seasonality: the mean over the step's seasonal lags.
    seasonal_std: FloatArray  # Their standard deviation, for the main seasonality.
    calendar_features: FloatArray  # Rows by features.
    covariates: FloatArray  # Rows by nodes by covariates.

    def get_targets(self, origins: IntArray, horizon: int) -> FloatArray:
        """Return the observed values in the shape of forecasts: origins by leads by nodes."""
        return self.observed_values[compute_lead_indices(origins, horizon)]


def compute_lead_indices(origins: IntArray, horizon: int) -> IntArray:
    return origins[:, None] + np.arange(horizon)


def build_forecast_inputs(
    matrix: SeriesMatrix,
    config: ForecastConfig,
    covariate_table: pl.DataFrame | None,
    *,
    first_step: int = 0,
    training_end: int = 0,
    forecast_times: IntArray | None = None,
) -> ForecastInputs:
    """Build the inputs of all models.

    Args:
        matrix: The series.
        config: The forecaster's settings.
        covariate_table: The result of `build_covariate_table`, if there are covariates.
        first_step: The index of the step that becomes row `LOOKBACK_STEPS`.
        training_end: Steps from this index onwards affect no earlier row.
        forecast_times: The times to forecast, if any.
    """
    step_count, future_step_count = len(matrix.times), config.horizon + LOOKAHEAD_MARGIN_STEPS
    times = np.concatenate(
        [matrix.times, np.zeros(0, np.int64) if forecast_times is None else forecast_times]
    )
    times = np.concatenate(
        [
            times,
            config.frequency.generate_next_steps(int(times[-1]), step_count + future_step_count - len(times)),
        ]
    )
    steps = np.arange(first_step - LOOKBACK_STEPS, len(times))
    rows = steps.clip(0)  # Rows before the series have the first step's calendar features and no values.
    series = np.vstack([matrix.values, np.full((future_step_count, len(matrix.nodes)), np.nan, np.float32)])
    observed_values = np.where(steps[:, None] < 0, np.float32("nan"), series[rows])
    last_observed = _forward_fill(series, rows)
    rolling_mean, rolling_absolute_mean = (
        _compute_rolling_mean(array, rows, last_observed) for array in (series, np.abs(series))
    )
    seasonalities = build_seasonalities(times, config.frequency, config.period)
    lag_indices = [
        find_seasonal_lags(seasonality, min_lag=future_step_count, backfill_end=training_end)[rows]
        for seasonality in seasonalities
    ]
    main_means, seasonal_std = compute_seasonal_moments(series, lag_indices[0])
    seasonal_means = [
        main_means,
        *(compute_seasonal_moments(series, indices)[0] for indices in lag_indices[1:]),
    ]
    _fill_seasonal_means(seasonal_means, series, rows - future_step_count)
    forecast_rows = slice(
        step_count - steps[0], step_count - steps[0] + (0 if forecast_times is None else len(forecast_times))
    )
    covariates = config.covariates.encode_covariates(covariate_table, matrix, times[rows], forecast_rows)
    imputed_values = _impute_gaps(observed_values, seasonal_means[0])
    return ForecastInputs(
        observed_values,
        imputed_values,
        last_observed,
        rolling_mean,
        rolling_absolute_mean,
        seasonal_means,
        np.nan_to_num(seasonal_std),
        _compute_calendar_features(times[rows], config),
        covariates,
    )


def _forward_fill(series: FloatArray, rows: IntArray) -> FloatArray:
    """Forward-fill `series` at `rows`. Before its first value, a node takes the mean of the first step."""
    last_observed = series[rows]
    missing_nodes = np.flatnonzero(np.isnan(last_observed[0]))
    if len(missing_nodes):
        reversed_values = series[: rows[0] + 1, missing_nodes][::-1]
        previous_values = reversed_values[np.isnan(reversed_values).argmin(0), np.arange(len(missing_nodes))]
        last_observed[0, missing_nodes] = np.where(
            np.isnan(previous_values), compute_observed_mean(series[0]), previous_values
        )
    for row in np.flatnonzero(np.isnan(last_observed).any(1)):
        last_observed[row] = np.where(
            np.isnan(last_observed[row]), last_observed[row - 1], last_observed[row]
        )
    return last_observed


def _compute_rolling_mean(series: FloatArray, rows: IntArray, fallback_values: FloatArray) -> FloatArray:
    start = max(int(rows[0]) - LEVEL_WINDOW_STEPS, 0)
    padded_values = np.pad(series[start : rows[-1] + 1], ((1, 0), (0, 0)), constant_values=np.nan)
    ends, starts = rows + 1 - start, (rows + 1 - start - LEVEL_WINDOW_STEPS).clip(0)
    cumulative_sums = np.nancumsum(padded_values, axis=0, dtype=float)
    cumulative_counts = np.cumsum(~np.isnan(padded_values), axis=0, dtype=np.int32)
    window_counts = cumulative_counts[ends] - cumulative_counts[starts]
    return np.where(
        window_counts,
        (cumulative_sums[ends] - cumulative_sums[starts]) / window_counts.clip(1),
        fallback_values,
    ).astype(np.float32)


def _fill_seasonal_means(
    seasonal_means: list[FloatArray], series: FloatArray, fallback_rows: IntArray
) -> None:
    """Fill NaN in place, from another seasonality or else from the rolling mean at `fallback_rows`.

    Each of `fallback_rows` precedes all origins that read its step, so that no target leaks.
    """
    main_means = seasonal_means[0]
    for other_means in seasonal_means[1:]:
        np.copyto(main_means, other_means, where=np.isnan(main_means))
    if np.isnan(main_means).any():
        rows = fallback_rows.clip(0)
        np.copyto(
            main_means,
            _compute_rolling_mean(series, rows, _forward_fill(series, rows)),
            where=np.isnan(main_means),
        )
    for other_means in seasonal_means[1:]:
        np.copyto(other_means, main_means, where=np.isnan(other_means))


def _impute_gaps(observed_values: FloatArray, seasonal_means: FloatArray) -> FloatArray:
    values = observed_values.copy()
    for row in np.flatnonzero(np.isnan(observed_values).any(1)):
        residual = GAP_RESIDUAL_DECAY * (values[row - 1] - seasonal_means[row - 1]) if row else 0
        values[row] = np.where(
            np.isnan(observed_values[row]), seasonal_means[row] + residual, observed_values[row]
        )
    return values


def _compute_calendar_features(times: IntArray, config: ForecastConfig) -> FloatArray:
    """Return the sine and cosine of each seasonal phase, and a weekend indicator."""
    frequency = config.frequency
    if frequency.axis == "number":
        phases = [times // frequency.step % config.period / config.period]
        is_weekend = np.zeros(len(times), bool)
    else:
        days = frequency.to_week_minutes(times) / MINUTES_PER_DAY
        is_weekend = (days >= SATURDAY) & (frequency.step_duration < WEEK_US)
        phases = (
            [days % 1]
            if frequency.step_duration < DAY_US
            else [days / 7, compute_year_fractions(times, frequency)]
        )
    encodings = [function(2 * np.pi * phase) for phase in phases for function in (np.sin, np.cos)]
    return np.stack([*encodings, is_weekend], axis=1).astype(np.float32)
