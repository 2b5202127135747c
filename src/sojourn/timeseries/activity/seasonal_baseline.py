"""The in-sample seasonal baseline of a series, and its residuals."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.seasonality import (
    build_seasonalities,
    compute_observed_mean,
    estimate_period,
)
from sojourn.timeseries.activity.series_matrix import FloatArray, SeriesMatrix

OUTLIER_THRESHOLD_STD = 4.0  # In standard deviations. Larger residuals are clipped.
MIN_OUTLIER_COUNT = 2  # In sparse counts, one event is many standard deviations but is no outlier.
CLIPPING_ITERATIONS = 3


class SeasonalBaseline(NamedTuple):
    """Arrays of steps by nodes."""

    level: FloatArray
    seasonal_factors: FloatArray  # `level` divided by the node's mean; 1 for a node with negative values.
    residual_std: FloatArray  # The standard deviation around `level`, after clipping.
    clipped_residuals: FloatArray  # The values minus `level`, with outliers clipped. NaN in a gap.
    fitted_dof_fraction: FloatArray  # Per node: the degrees of freedom of `level`, divided by the steps.


def fit_seasonal_baseline(matrix: SeriesMatrix) -> SeasonalBaseline:
    seasonalities = build_seasonalities(matrix.times, matrix.frequency, estimate_period(matrix))
    slot_arrays = sorted(
        (np.unique(seasonality.slots, return_inverse=True)[1] for seasonality in seasonalities), key=np.max
    )
    values, is_non_negative = matrix.values, ~(matrix.values < 0).any(0)
    min_outlier = np.float32(MIN_OUTLIER_COUNT * matrix.is_count_data)
    for _ in range(CLIPPING_ITERATIONS):
        level, dof_fraction = _fit_seasonal_means(values, slot_arrays)
        mean = level.mean(0)
        seasonal_factors = np.where(
            is_non_negative & (mean > 0), level.clip(0) / mean.clip(1e-20), np.float32(1)
        )
        std_factors = np.sqrt(seasonal_factors + np.float32(0.25))  # Variance grows with the level.
        residual_std = std_factors * np.sqrt(compute_observed_mean(((values - level) / std_factors) ** 2))
        limit = np.maximum(OUTLIER_THRESHOLD_STD * residual_std, min_outlier)
        clipped_residuals = np.clip(matrix.values - level, -limit, limit)
        values = level + clipped_residuals
    return SeasonalBaseline(level, seasonal_factors, residual_std, clipped_residuals, dof_fraction)


def _fit_seasonal_means(values: FloatArray, slot_arrays: list[IntArray]) -> tuple[FloatArray, FloatArray]:
    """Add the slot means of each seasonality, coarsest first, shrunk by their estimated noise fraction.

    Returns:
        The level as steps by nodes, and each node's fitted degrees of freedom per step.
    """
    is_observed = ~np.isnan(values)
    observed_counts = np.maximum(is_observed.sum(0), 1)
    level, dof = np.tile(compute_observed_mean(values), (len(values), 1)), np.ones(values.shape[1])
    for slots in slot_arrays:
        if not 0 < slots.max() < len(values) / 2:
            continue
        membership = sparse.csr_array((np.ones(len(slots), np.float32), (slots, np.arange(len(slots)))))
        residuals = np.where(is_observed, values - level, 0)
        counts = membership @ is_observed.astype(np.float32)
        means, observed_slot_counts = membership @ residuals / counts.clip(1), (counts > 0).sum(0)
        between_squares = (counts * means**2).sum(0, dtype=float)
        within_variance = ((residuals**2).sum(0, dtype=float) - between_squares) / (
            observed_counts - observed_slot_counts
        ).clip(1)
        shrinkage_weights = (
            1 - within_variance * (observed_slot_counts - dof).clip(1) / between_squares.clip(1e-30)
        ).clip(0, 1)
        level += (shrinkage_weights * means).astype(np.float32)[slots]
        dof += shrinkage_weights * (observed_slot_counts - dof).clip(0)
    return level, (dof / observed_counts).clip(max=0.9).astype(np.float32)
