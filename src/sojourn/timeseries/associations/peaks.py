"""Recurring peak hours, and surges above the seasonal baseline."""

from typing import Any

import numpy as np
import polars as pl

from sojourn.core.errors import InputError
from sojourn.core.keywords import validate_keywords
from sojourn.core.local_time import DAY_US, MINUTES_PER_DAY
from sojourn.timeseries.activity.frequency import SATURDAY
from sojourn.timeseries.activity.seasonal_baseline import fit_seasonal_baseline
from sojourn.timeseries.activity.seasonality import compute_observed_mean
from sojourn.timeseries.activity.series_matrix import build_series_matrix

MIN_PEAK_Z_SCORE = 4.0  # Standard errors above the day type's mean. This rejects maxima due to noise.
DAY_TYPES = ("workdays", "weekend")


@validate_keywords
def find_peaks(series: Any, *, timezone: str | None = None, missing: str = "gap") -> pl.DataFrame:
    """Find each node's recurring peak hours, on workdays and on weekends.

    A peak is a run of local hours whose mean is at least halfway from the node's mean to its highest hour.

    Args:
        series: A table of `node`, `time` and `value`, in steps shorter than a day.
        timezone: The local time zone of a series of instants.
        missing: Whether an absent row is a "gap" or a "zero".

    Returns:
        One row per peak, with `node`, `days` ("workdays" or "weekend"), `from_hour`, the exclusive `to_hour`,
        the mean `value`, and `lift`, which is `value` divided by the node's mean on such days.

    Raises:
        InputError: An argument is invalid, or the series has step numbers or steps of a day or longer.
        TooLittleDataError: The series has values at fewer than two times.

    Example:
        >>> series = sojourn.events_of(sojourn.simulate_city()).activity(by="category")
        >>> peaks = sojourn.find_peaks(series)
    """
    matrix = build_series_matrix(series, timezone=timezone, missing=missing)
    if matrix.frequency.axis == "number" or matrix.frequency.step_duration >= DAY_US:
        raise InputError(
            f"Peak hours require timestamps in steps shorter than a day, not steps of {matrix.frequency}."
        )
    minutes, tables = matrix.frequency.to_week_minutes(matrix.times), []
    is_weekend, hours = minutes // MINUTES_PER_DAY >= SATURDAY, minutes % MINUTES_PER_DAY // 60
    for day_type in np.unique(is_weekend):
        values, step_hours = matrix.values[is_weekend == day_type], hours[is_weekend == day_type]
        start_hours, step_hour_indices = np.unique(step_hours, return_inverse=True)
        means = np.array([compute_observed_mean(values[step_hours == hour]) for hour in start_hours])
        counts = np.array([(~np.isnan(values[step_hours == hour])).sum(0) for hour in start_hours])
        mean, squared_errors = compute_observed_mean(values), (values - means[step_hour_indices]) ** 2
        variances = np.array(
            [compute_observed_mean(squared_errors[step_hours == hour]) for hour in start_hours]
        )
        hourly_std = np.sqrt(np.maximum(variances, compute_observed_mean(squared_errors)))
        is_peak = (counts > 1) & (means > mean) & (means >= (mean + means.max(0)) / 2)
        node_indices, hour_indices = np.nonzero(is_peak.T)
        table = {"node": pl.Series(matrix.nodes).gather(node_indices), "days": DAY_TYPES[int(day_type)]}
        table |= {
            "hour": start_hours[hour_indices],
            "value": means[hour_indices, node_indices],
            "count": counts[hour_indices, node_indices],
            "mean": mean[node_indices],
            "noise": hourly_std[hour_indices, node_indices],
        }
        tables.append(pl.DataFrame(table))
    hours_per_step = max(round(matrix.frequency.step_duration / DAY_US * 24), 1)
    is_consecutive = (pl.col("hour").diff() == hours_per_step).over("node", "days").fill_null(False)
    peaks = (
        pl.concat(tables)
        .group_by("node", "days", run=(~is_consecutive).cum_sum())
        .agg(
            pl.col("value", "mean", "noise").mean().cast(pl.Float64),
            pl.col("count").sum(),
            from_hour=pl.col("hour").min(),
            to_hour=pl.col("hour").max() + hours_per_step,
        )
        .filter(
            (pl.col("value") - pl.col("mean")) * pl.col("count").sqrt() > MIN_PEAK_Z_SCORE * pl.col("noise")
        )
    )
    lift = pl.when(pl.col("mean") > 0).then(pl.col("value") / pl.col("mean"))
    return peaks.select("node", "days", "from_hour", "to_hour", "value", lift=lift).sort(
        "node", pl.col("days") == "weekend", "from_hour"
    )


@validate_keywords
def find_surges(
    series: Any, *, min_score: float = 5.0, timezone: str | None = None, missing: str = "gap"
) -> pl.DataFrame:
    """Find runs of steps far above the seasonal baseline.

    Args:
        series: A table of `node`, `time` and `value`.
        min_score: The score, in standard deviations above the baseline, that one step of a surge must reach.
            Its other steps must reach half of it.
        timezone: The local time zone of a series of instants.
        missing: Whether an absent row is a "gap" or a "zero".

    Returns:
        One row per surge, highest `score` first: `node`, `start`, the exclusive `end`, the total `value`,
        and the baseline's total, `usual`.

    Raises:
        InputError: An argument is invalid.
        TooLittleDataError: The series has values at fewer than two times.

    Example:
        >>> series = sojourn.events_of(sojourn.simulate_city()).activity(by="category")
        >>> surges = sojourn.find_surges(series, min_score=4)
    """
    if not min_score > 0:
        raise InputError(f"`min_score` must be positive, not {min_score}.", field="min_score")
    matrix = build_series_matrix(series, timezone=timezone, missing=missing)
    baseline, values = fit_seasonal_baseline(matrix), matrix.values
    scores = (values - baseline.level) / np.maximum(
        baseline.residual_std, 1e-3 * np.abs(baseline.level) + 1e-20
    )
    if matrix.is_count_data:
        # The Anscombe transform limits the scores of small counts, whose distribution is skewed.
        scores = np.minimum(scores, 2 * (np.sqrt(values + 0.375) - np.sqrt(baseline.level.clip(0) + 0.375)))
    node_indices, step_indices = np.nonzero(min_score / 2 <= scores.T)
    end_times = np.append(matrix.times[1:], matrix.frequency.generate_next_steps(int(matrix.times[-1]), 1))
    table = {
        "node": pl.Series(matrix.nodes).gather(node_indices),
        "start": matrix.to_time_column(matrix.times[step_indices]),
        "end": matrix.to_time_column(end_times[step_indices]),
    }
    table |= {
        name: pl.Series(array[step_indices, node_indices], dtype=pl.Float64)
        for name, array in (("value", values), ("usual", baseline.level), ("score", scores))
    }
    run_ids = np.cumsum(np.diff(node_indices * (len(matrix.times) + 1) + step_indices, prepend=-2) != 1)
    return (
        pl.DataFrame(table | {"run": pl.Series(run_ids)})
        .group_by("node", "run")
        .agg(
            pl.col("start").min(), pl.col("end").max(), pl.col("value", "usual").sum(), pl.col("score").max()
        )
        .filter(pl.col("score") >= min_score)
        .drop("run")
        .sort(-pl.col("score"), "node", "start")
    )
