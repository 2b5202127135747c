"""Conversion of forecast inputs to batches for the network."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.seasonality import compute_observed_mean
from sojourn.timeseries.activity.series_matrix import FloatArray
from sojourn.timeseries.forecast.inputs import ForecastConfig, ForecastInputs
from sojourn.timeseries.forecast.network import WINDOW_STEPS, Batch


@dataclass(frozen=True)
class SeriesScaler:
    """Scales the network's inputs. Per-node means are not used, because they would leak later values."""

    global_moments: FloatArray  # The mean and standard deviation of all values, which scale levels.
    scales: FloatArray  # Per node, for changes. At least the pooled scale, since activity may increase.

    @classmethod
    def fit(cls, values: FloatArray) -> SeriesScaler:
        variances = compute_observed_mean((values - compute_observed_mean(values)) ** 2)
        global_moments = np.array([np.nanmean(values), np.nanstd(values) or 1], np.float32)
        return cls(global_moments, np.sqrt(np.maximum(variances, variances.mean() or 1)))


@dataclass(frozen=True)
class BatchBuilder:
    inputs: ForecastInputs
    config: ForecastConfig
    scaler: SeriesScaler
    device: torch.device

    def build_batch(self, origins: IntArray, origins_per_sample: int = 1, target_end: int = 0) -> Batch:
        """Build one sample per entry of `origins`.

        Args:
            origins: The first origin of each sample.
            origins_per_sample: The number of consecutive origins in a sample.
            target_end: Targets from this row onwards have a weight of 0.
        """
        inputs, scales = self.inputs, self.scaler.scales
        origin_rows = origins + np.arange(origins_per_sample)[:, None]
        target_rows = origin_rows[..., None] + np.arange(self.config.horizon)
        last_values = inputs.imputed_values[origin_rows - 1][:, :, None]
        future_features = [
            (seasonal_mean[target_rows] - last_values) / scales for seasonal_mean in inputs.seasonal_means[:2]
        ]
        main_means = inputs.seasonal_means[0]
        future_features.append((main_means[target_rows] - main_means[origin_rows - 1][:, :, None]) / scales)
        adjacent_sum = main_means[target_rows - 1] + main_means[target_rows + 1]
        future_features.append((adjacent_sum - 2 * last_values) / 2 / scales)
        future_features += list(np.moveaxis(inputs.covariates[target_rows], -1, 0))
        target_changes = (inputs.observed_values[target_rows] - last_values) / scales
        is_target = ~np.isnan(target_changes) & (target_rows < target_end)[..., None]
        weights = is_target * (scales / scales.mean()) ** (2 if self.config.loss == "squared" else 1)
        return Batch(
            self._to_tensor(
                self._compute_past_features(
                    origins + np.arange(-WINDOW_STEPS, origins_per_sample - 1)[:, None]
                ),
                (1, 3, 2, 0),
            ),
            self._to_tensor(np.array(future_features), (1, 4, 2, 0, 3)).transpose(-1, -2),
            self._to_tensor(np.nan_to_num(target_changes), (0, 3, 1, 2)),
            self._to_tensor(weights, (0, 3, 1, 2)),
        )

    def _compute_past_features(self, rows: IntArray) -> FloatArray:
        inputs, scales, (mean, std) = self.inputs, self.scaler.scales, self.scaler.global_moments
        values = inputs.imputed_values[rows]
        features = [(level - mean) / std for level in (values, inputs.rolling_mean[rows])]
        features += [(seasonal_mean[rows] - values) / scales for seasonal_mean in inputs.seasonal_means]
        features.append(2 * (values - inputs.imputed_values[rows - 1]) / scales)
        features.append(
            (inputs.seasonal_means[0][rows + self.config.horizon] - inputs.seasonal_means[0][rows]) / scales
        )
        features += [
            inputs.seasonal_std[rows + 1] / scales,
            np.isnan(inputs.observed_values[rows]).astype(np.float32),
        ]
        features += [
            np.broadcast_to(feature[rows, None], values.shape) for feature in inputs.calendar_features.T
        ]
        return np.array([*features, *np.moveaxis(inputs.covariates[rows], -1, 0)])

    def _to_tensor(self, array: FloatArray | NDArray[np.bool_], axes: tuple[int, ...]) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array.transpose(axes), np.float32)).to(self.device)
