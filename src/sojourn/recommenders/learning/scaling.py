"""Log-transforms and standardises features.

A feature is non-negative, and a negative value marks it as missing.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.jit import jit_kernel
from sojourn.recommenders.learning.ranking_groups import Float32Array

SAMPLE_ROW_COUNT = 50_000
ROWS_PER_CHUNK = 4096
# The transform is nearly linear below one unit, which compresses very small values.
UNITS_PER_HIGH_QUANTILE = 30
MIN_STANDARD_DEVIATION = 0.3


class FeatureScaler(NamedTuple):
    unit: Float32Array
    mean: Float32Array
    std: Float32Array

    def transform_in_place(self, features: Float32Array) -> None:
        """Scale `features` in place, since a copy would double the memory of training."""
        for start in range(0, len(features), ROWS_PER_CHUNK):
            rows = features[start : start + ROWS_PER_CHUNK]
            _apply_log_transform(rows, self.unit)
            _standardise_columns(rows, self.mean, self.std)


def _apply_log_transform(rows: Float32Array, unit: Float32Array) -> None:
    """Apply log(1 + value / unit) in place. Missing values become -1."""
    _scale_by_unit(rows, unit)
    np.log(rows, out=rows)  # NumPy's log is several times faster than Numba's.


@jit_kernel
def _scale_by_unit(rows: Float32Array, unit: Float32Array) -> None:
    for row in range(len(rows)):
        for column in range(len(unit)):
            scaled = rows[row, column] / unit[column] + np.float32(1)
            rows[row, column] = np.float32(1 / math.e) if rows[row, column] < 0 else scaled


@jit_kernel
def _standardise_columns(rows: Float32Array, mean: Float32Array, std: Float32Array) -> None:
    for row in range(len(rows)):
        for column in range(len(mean)):
            rows[row, column] = (rows[row, column] - mean[column]) / std[column]


def fit_feature_scaler(features: Float32Array) -> FeatureScaler:
    sample = features[:: max(len(features) // SAMPLE_ROW_COUNT, 1)].copy()
    high_quantiles = [
        np.quantile(column[column > 0], 0.9) if (column > 0).any() else 1 for column in sample.T
    ]
    unit = np.maximum(np.array(high_quantiles, np.float32) / UNITS_PER_HIGH_QUANTILE, 1e-6)
    _apply_log_transform(sample, unit)
    # An infinite standard deviation disables a constant feature.
    std = np.where(np.ptp(sample, axis=0) > 0, np.maximum(sample.std(axis=0), MIN_STANDARD_DEVIATION), np.inf)
    return FeatureScaler(unit, sample.mean(axis=0), std.astype(np.float32))
