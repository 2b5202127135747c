"""Deseasonalised series, and the controls of the lead-lag regressions."""

import numpy as np
from scipy import signal

from sojourn.timeseries.activity.seasonal_baseline import fit_seasonal_baseline
from sojourn.timeseries.activity.series_matrix import FloatArray, SeriesMatrix
from sojourn.timeseries.associations.regression import (
    RegressionTarget,
    compute_orthonormal_basis,
    remove_projection,
)

MIN_COMMON_FACTOR_NODES = 5  # With fewer nodes, the common factor is confounded with one leading series.
SMOOTHING_DECAYS = (0.7, 0.95)  # Of the exponential moving averages that summarise longer lags.
MIN_VARIANCE_FRACTION = 0.25  # Of the mean variance. This bounds the weight of a step.


def shift_by_lag(rows: FloatArray, lag: int) -> FloatArray:
    """Shift `rows` by `lag` steps along the last axis, padding with zeros."""
    shifted = np.zeros_like(rows)
    shifted[..., lag:] = rows[..., : rows.shape[-1] - lag]
    return shifted


class Residuals:
    """Seasonal residuals as arrays of nodes by steps, in units of each node's standard deviation."""

    def __init__(self, matrix: SeriesMatrix, max_lag: int) -> None:
        baseline = fit_seasonal_baseline(matrix)
        self._max_lag, self._fitted_dof_fractions = max_lag, baseline.fitted_dof_fraction
        self._observed_mask = ~np.isnan(baseline.clipped_residuals.T)
        clipped_residuals = np.ascontiguousarray(np.nan_to_num(baseline.clipped_residuals.T))
        node_std = clipped_residuals.std(1)
        self.has_variance = node_std > 1e-5 * np.abs(baseline.level).mean(0)  # Above rounding error.
        self.scales = np.where(self.has_variance, node_std, np.float32(1))
        self._values = clipped_residuals / self.scales[:, None] * self.has_variance[:, None]
        self._seasonal_factors = np.ascontiguousarray(baseline.seasonal_factors.T)
        self._exposure = self._seasonal_factors * self._observed_mask * self.has_variance[:, None]
        self._totals = self._values.sum(0), self._exposure.sum(0)

    def build_lagged_predictors(self) -> FloatArray:
        """Return the residuals without the common factor, in row `node_index * max_lag + lag - 1`."""
        node_residuals: FloatArray = np.zeros_like(self._values)
        for node_index in np.flatnonzero(self.has_variance).tolist():
            common_factor = self._compute_common_factor(node_index)
            is_observed = self._observed_mask[node_index]
            common_rows = (
                np.array([common_factor, common_factor * self._seasonal_factors[node_index]]) * is_observed
            )
            node_residuals[node_index] = remove_projection(
                self._values[node_index], compute_orthonormal_basis(common_rows)
            )
        return np.stack([shift_by_lag(node_residuals, lag + 1) for lag in range(self._max_lag)], 1).reshape(
            -1, node_residuals.shape[1]
        )

    def build_regression_target(self, node_index: int) -> RegressionTarget:
        values = self._values[node_index]
        seasonal_factors = self._seasonal_factors[node_index]
        common_factor = self._compute_common_factor(node_index)
        common_features = np.array([common_factor, *self._build_lag_features(common_factor)])
        controls = np.vstack(
            [
                np.ones_like(seasonal_factors),
                seasonal_factors,
                self._build_lag_features(values),
                common_features,
                common_features * seasonal_factors,
            ]
        )
        is_included = self._observed_mask[node_index] & (np.arange(len(values)) >= self._max_lag)
        errors = remove_projection(values * is_included, compute_orthonormal_basis(controls * is_included))
        # The variance is regressed on the seasonal factors and the fitted values.
        variance_predictors = (
            np.array([np.ones_like(seasonal_factors), seasonal_factors, values - errors]) * is_included
        )
        variances = errors**2 - remove_projection(errors**2, compute_orthonormal_basis(variance_predictors))
        min_variance = MIN_VARIANCE_FRACTION * float(errors @ errors) / max(is_included.sum(), 1) + 1e-12
        weights = (is_included / np.sqrt(variances.clip(min_variance))).astype(np.float32)
        return RegressionTarget(values, controls, weights, float(self._fitted_dof_fractions[node_index]))

    def _compute_common_factor(self, node_index: int) -> FloatArray:
        """Return the equally weighted mean residual of the other nodes, per unit of seasonal exposure."""
        if self.has_variance.sum() < MIN_COMMON_FACTOR_NODES:
            return np.zeros(self._values.shape[1], np.float32)
        residual_sum = self._totals[0] - self._values[node_index]
        exposure_sum = self._totals[1] - self._exposure[node_index]
        common_factor: FloatArray = residual_sum / exposure_sum.clip(0.1 * exposure_sum.mean() + 1e-9)
        return common_factor

    def _build_lag_features(self, row: FloatArray) -> FloatArray:
        moving_averages = [signal.lfilter([0, 1 - decay], [1, -decay], row) for decay in SMOOTHING_DECAYS]
        return np.array(
            [*(shift_by_lag(row, lag) for lag in range(1, self._max_lag + 2)), *moving_averages], np.float32
        )
