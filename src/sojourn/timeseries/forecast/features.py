"""The features of the `boosted` model, with one row per origin, lead and node."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.seasonality import compute_observed_mean
from sojourn.timeseries.activity.series_matrix import FloatArray
from sojourn.timeseries.forecast.graph import find_leading_series
from sojourn.timeseries.forecast.inputs import LOOKAHEAD_MARGIN_STEPS, LOOKBACK_STEPS, ForecastInputs
from sojourn.timeseries.forecast.model import TrainingSet
from sojourn.timeseries.forecast.wavelets import SparseMatrix, compute_wavelet, keep_top_k_per_row

WAVELET_SCALES = (0.5, 3.0)
LEADING_SERIES_COUNT = 4
LEADING_CANDIDATE_COUNT = 32
LAGS = (2, 3, 4, 6, 9)
ROLLING_WINDOWS = (3, 6, 12, LOOKBACK_STEPS)
ROWS_PER_BATCH = 20_000


class FeatureRows(NamedTuple):
    """Features relative to `base_values` and in units of `scales`, so that nodes are comparable."""

    features: FloatArray
    linear_feature_count: int  # The number of initial features that the linear model uses.
    base_values: FloatArray
    scales: FloatArray


@dataclass(frozen=True)
class GraphContext:
    neighbour_filters: list[SparseMatrix]  # Per wavelet scale: neighbour weights, with rows that sum to 1.
    leading_series: IntArray
    min_scale: float

    @classmethod
    def fit(cls, training_set: TrainingSet) -> GraphContext:
        graph = sum(training_set.graphs[1:], training_set.graphs[0])
        filters = [_compute_neighbour_weights(compute_wavelet(graph, scale)) for scale in WAVELET_SCALES]
        lag = min(max(training_set.config.horizon // 2, 2), 6)
        leading_indices = find_leading_series(
            training_set.training_values,
            keep_top_k_per_row(filters[-1], LEADING_CANDIDATE_COUNT),
            LEADING_SERIES_COUNT,
            lag,
        )
        return cls(
            filters,
            leading_indices,
            0.3 * float(compute_observed_mean(np.abs(training_set.training_values)).mean()) or 1.0,
        )


def _compute_neighbour_weights(heat_kernel: SparseMatrix) -> SparseMatrix:
    off_diagonal = sparse.csr_array(abs(heat_kernel - sparse.diags_array(heat_kernel.diagonal())))
    off_diagonal.eliminate_zeros()
    return sparse.csr_array(
        sparse.diags_array(1 / off_diagonal.sum(axis=1).clip(1e-9)) @ off_diagonal, dtype=np.float32
    )


class FeatureBuilder:
    def __init__(self, inputs: ForecastInputs, graph_context: GraphContext) -> None:
        self._inputs, self._graph_context = inputs, graph_context
        self._scales = inputs.rolling_absolute_mean + np.float32(graph_context.min_scale)
        scaled_values = inputs.imputed_values / self._scales
        residuals = (inputs.imputed_values - inputs.seasonal_means[0]) / self._scales
        self._neighbour_means = [
            (values @ weights.T)
            for weights in graph_context.neighbour_filters
            for values in (scaled_values, residuals)
        ]
        self._mean_residual = residuals.mean(1, dtype=np.float32)
        smoothing = np.float32(0.01 * graph_context.min_scale)
        self._mean_absolute_value, self._mean_seasonal_level = (
            np.abs(values).mean(1) + smoothing for values in (inputs.imputed_values, inputs.seasonal_means[0])
        )

    def compute_features(self, origins: IntArray, leads: IntArray, node_indices: IntArray) -> FeatureRows:
        scales = self._scales[origins - 1, node_indices]
        base_values = self._inputs.imputed_values[origins - 1, node_indices]
        features, linear_feature_count = np.zeros((0, 0), np.float32), 0
        for start in range(0, len(origins), ROWS_PER_BATCH):
            batch = slice(start, start + ROWS_PER_BATCH)
            last_rows = origins[batch] - 1
            target_rows = origins[batch] + leads[batch]
            batch_nodes = node_indices[batch]
            window = self._inputs.imputed_values[last_rows - np.arange(LOOKBACK_STEPS)[:, None], batch_nodes]
            linear_features = [
                feature / scales[batch]
                for feature in self._compute_node_features(window, last_rows, target_rows, batch_nodes)
            ]
            linear_features += [
                feature / scales[batch]
                for feature in self._compute_pooled_features(window, last_rows, target_rows)
            ]
            linear_features += self._compute_neighbour_features(last_rows, target_rows, batch_nodes)
            columns = [
                *linear_features,
                *self._compute_context_features(window / scales[batch], last_rows, target_rows, batch_nodes),
            ]
            if not start:
                features = np.empty((len(origins), len(columns)), np.float32)
                linear_feature_count = len(linear_features)
            features[batch] = np.array(columns, np.float32).T
        return FeatureRows(features, linear_feature_count, base_values, scales)

    def _compute_node_features(
        self, window: FloatArray, last_rows: IntArray, target_rows: IntArray, node_indices: IntArray
    ) -> Iterator[FloatArray]:
        inputs, last_values = self._inputs, window[0]
        yield from (window[lag - 1] - last_values for lag in LAGS)
        yield from (window[:width].mean(0) - last_values for width in ROLLING_WINDOWS)
        yield inputs.rolling_mean[last_rows, node_indices] - last_values
        for seasonal_mean in inputs.seasonal_means:
            target_means = seasonal_mean[target_rows, node_indices]
            past_means = seasonal_mean[last_rows - np.arange(12)[:, None], node_indices]
            yield target_means - last_values
            yield target_means - past_means[0]
            offsets = np.arange(-LOOKAHEAD_MARGIN_STEPS, LOOKAHEAD_MARGIN_STEPS + 1)[:, None]
            yield seasonal_mean[target_rows + offsets, node_indices].mean(0) - last_values
            yield (window[:3] - past_means[:3]).mean(0)
            # The seasonal mean, scaled by the ratio of recent values to their seasonal means.
            smoothing = 0.1 * self._scales[last_rows, node_indices]
            for width in (3, 12):
                ratio = (np.abs(window[:width]).mean(0) + smoothing) / (
                    np.abs(past_means[:width]).mean(0) + smoothing
                )
                yield target_means * ratio.clip(max=4) - last_values

    def _compute_pooled_features(
        self, window: FloatArray, last_rows: IntArray, target_rows: IntArray
    ) -> Iterator[FloatArray]:
        """Extrapolate with the pooled seasonality, because that of a low-volume node is mostly noise."""
        past_rows = last_rows - np.arange(LOOKBACK_STEPS)[:, None]
        past_means = self._mean_seasonal_level[past_rows]
        pooled_values = self._mean_absolute_value[past_rows]
        target_means = self._mean_seasonal_level[target_rows]
        for width in ROLLING_WINDOWS:
            yield (
                window[:width].mean(0) * (target_means / past_means[:width].mean(0)).clip(max=8) - window[0]
            )
        pooled_forecast = pooled_values[:3].mean(0) * (target_means / past_means[:3].mean(0)).clip(max=8)
        for width in ROLLING_WINDOWS[-2:]:
            yield (window[:width].mean(0) * pooled_forecast / pooled_values[:width].mean(0) - window[0])
        level = window[:6].mean(0)
        yield level
        for numerator, denominator in (
            (target_means, past_means[0]),
            (pooled_values[0], pooled_values[1]),
            (pooled_values[0], past_means[0]),
        ):
            yield level * np.log(numerator / denominator)
        yield np.sort(window[:5], axis=0)[2] - window[0]

    def _compute_neighbour_features(
        self, last_rows: IntArray, target_rows: IntArray, node_indices: IntArray
    ) -> Iterator[FloatArray]:
        values, scales = self._inputs.imputed_values, self._scales
        node_values = values[last_rows, node_indices] / scales[last_rows, node_indices]
        for scaled_values, residuals in zip(
            self._neighbour_means[::2], self._neighbour_means[1::2], strict=True
        ):
            yield scaled_values[last_rows, node_indices] - node_values
            yield from (
                scaled_values[last_rows, node_indices] - scaled_values[last_rows - lag, node_indices]
                for lag in (1, 3)
            )
            yield residuals[last_rows, node_indices]
        for leading_indices in self._graph_context.leading_series[node_indices].T:
            leading_values = values[last_rows, leading_indices]
            leading_scales = scales[last_rows, leading_indices]
            yield leading_values / leading_scales - node_values
            yield (leading_values - values[last_rows - 2, leading_indices]) / leading_scales
        yield self._mean_residual[last_rows]
        yield self._mean_residual[last_rows] - self._mean_residual[last_rows - 2]
        covariates = self._inputs.covariates
        yield from covariates[target_rows, node_indices].T
        yield from covariates[last_rows, node_indices].T

    def _compute_context_features(
        self, window: FloatArray, last_rows: IntArray, target_rows: IntArray, node_indices: IntArray
    ) -> Iterator[FloatArray]:
        inputs, scales = self._inputs, self._scales[last_rows, node_indices]
        yield from (
            (target_rows - last_rows).astype(np.float32),
            scales,
            window[0],
            inputs.imputed_values[last_rows, node_indices],
        )
        yield from (window[:12].min(0) - window[0], window[:12].max(0) - window[0], window.max(0) - window[0])
        absolute_changes: FloatArray = np.abs(np.diff(window[:LOOKBACK_STEPS], axis=0))
        yield from (absolute_changes[: width - 1].mean(0) for width in (6, LOOKBACK_STEPS))
        yield from (
            inputs.seasonal_std[target_rows, node_indices] / scales,
            inputs.seasonal_means[0][target_rows, node_indices] / scales,
        )
        yield np.isnan(inputs.observed_values[last_rows, node_indices]).astype(np.float32)
        yield from inputs.calendar_features[target_rows].T
