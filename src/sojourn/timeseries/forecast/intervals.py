"""90% prediction intervals from held-out errors, normalised by a predicted error scale."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.series_matrix import FloatArray
from sojourn.timeseries.forecast.inputs import LOOKBACK_STEPS, ForecastInputs, compute_lead_indices

COVERAGE = 0.9
# A lead with fewer errors pools those of adjacent leads. The errors of one origin are correlated.
MIN_ERRORS_PER_LEAD, MIN_ORIGINS_PER_LEAD = 400, 40
MIN_WIDTH_FRACTION = 0.02  # Of the mean error.
# High-volume and sparse nodes have different error distributions, so scales are binned by quantile.
CLASS_QUANTILES, MIN_ERRORS_PER_CLASS = (0.5, 0.75, 0.9, 0.96, 0.99), 1000


def _compute_uncertainty_features(
    inputs: ForecastInputs, origins: IntArray, forecasts: FloatArray
) -> FloatArray:
    """Return predictors of the absolute error, stacked along a new last axis."""
    absolute_changes = np.abs(
        np.diff(inputs.imputed_values[origins[:, None] + np.arange(-LOOKBACK_STEPS, 0)], axis=1)
    )
    rows = compute_lead_indices(origins, forecasts.shape[1])
    features = (
        np.float32(1),
        np.abs(forecasts),
        np.sqrt(np.abs(forecasts)),
        np.abs(forecasts - inputs.imputed_values[origins - 1, None]),
        np.abs(forecasts - inputs.seasonal_means[0][rows]),
        inputs.seasonal_std[rows],
        absolute_changes[:, -6:].mean(1, keepdims=True),
        absolute_changes.mean(1, keepdims=True),
    )
    return np.stack(np.broadcast_arrays(*features), axis=-1)


@dataclass(frozen=True)
class IntervalModel:
    coefficients: FloatArray  # Coefficients from the uncertainty features to the error scale.
    class_boundaries: FloatArray  # Boundaries between the classes of error scale.
    bounds: FloatArray  # Per class and lead: the lower and upper bound, in units of the error scale.

    @classmethod
    def fit(cls, inputs: ForecastInputs, origins: IntArray, forecasts: FloatArray) -> IntervalModel:
        horizon = forecasts.shape[1]
        errors = inputs.get_targets(origins, horizon) - forecasts
        is_observed = ~np.isnan(errors)
        features = _compute_uncertainty_features(inputs, origins, forecasts)[is_observed]
        errors = errors[is_observed]
        leads = is_observed.nonzero()[1]
        coefficients = _fit_scale_coefficients(features, np.abs(errors))
        scales = features @ coefficients
        quantiles = [
            quantile for quantile in CLASS_QUANTILES if (1 - quantile) * len(scales) >= MIN_ERRORS_PER_CLASS
        ]
        class_boundaries = np.unique(np.quantile(scales, quantiles)).astype(np.float32)
        class_boundaries = class_boundaries[class_boundaries < scales.max()]
        classes = np.searchsorted(class_boundaries, scales)
        bounds = [
            _compute_error_quantiles(
                (errors / scales)[in_class], leads[in_class], horizon, forecasts.shape[2] * in_class.mean()
            )
            for in_class in (classes == class_index for class_index in range(len(class_boundaries) + 1))
        ]
        return cls(coefficients, class_boundaries, np.array(bounds, np.float32))

    def predict_bounds(
        self, inputs: ForecastInputs, origins: IntArray, forecasts: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        scales = _compute_uncertainty_features(inputs, origins, forecasts) @ self.coefficients
        bounds = self.bounds[
            np.searchsorted(self.class_boundaries, scales), np.arange(forecasts.shape[1])[:, None]
        ]
        lower, upper = bounds[..., 0].clip(max=0), bounds[..., 1].clip(min=0)
        return forecasts + lower * scales, forecasts + upper * scales


def _compute_error_quantiles(
    scaled_errors: FloatArray, leads: IntArray, horizon: int, node_count: float
) -> list[FloatArray]:
    order = np.argsort(leads, kind="stable")
    scaled_errors, leads = scaled_errors[order], leads[order]
    bounds, min_error_count = [], max(MIN_ERRORS_PER_LEAD, round(MIN_ORIGINS_PER_LEAD * node_count))
    for lead in range(horizon):
        start, end = np.searchsorted(leads, [lead, lead + 1])
        padding = max(min_error_count - (end - start), 0) // 2
        lead_errors = scaled_errors[max(start - padding, 0) : end + padding]
        # Finite-sample correction: the quantiles of few errors understate the tails.
        tail_probability = max((1 - COVERAGE) / 2 - 1 / (len(lead_errors) + 1), 0)
        # Widen the bounds of leads beyond the last one that has held-out errors.
        bounds.append(
            np.quantile(lead_errors, [tail_probability, 1 - tail_probability])
            * np.sqrt(max((lead + 1) / (leads[-1] + 1), 1))
        )
    return bounds


def _fit_scale_coefficients(features: FloatArray, absolute_errors: FloatArray) -> FloatArray:
    """Fit by iteratively reweighted NNLS, so that high-volume nodes do not dominate the fit."""
    min_scale = MIN_WIDTH_FRACTION * float(absolute_errors.mean()) + 1e-12
    norms = features.mean(0, dtype=float).clip(1e-12)
    stride = len(absolute_errors) // 50_000 + 1
    features, absolute_errors = (features[::stride] / norms), absolute_errors[::stride]
    predicted_scales = np.full(len(absolute_errors), absolute_errors.mean() + min_scale)
    for _ in range(3):
        coefficients = optimize.nnls(
            features / predicted_scales[:, None], absolute_errors / predicted_scales
        )[0]
        coefficients[0] += min_scale
        predicted_scales = features @ coefficients
    return np.array(coefficients / norms, np.float32)
