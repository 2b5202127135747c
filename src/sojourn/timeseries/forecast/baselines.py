"""Baseline forecasting models."""

from typing import ClassVar, Self

import numpy as np

from sojourn.core.artifacts import NamedArrays
from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.series_matrix import FloatArray
from sojourn.timeseries.forecast.inputs import ForecastConfig, ForecastInputs, compute_lead_indices
from sojourn.timeseries.forecast.model import TrainingSet


class LastValueModel:
    """Repeats the last observed value."""

    name: ClassVar[str] = "last"

    def __init__(self, config: ForecastConfig) -> None:
        self._horizon = config.horizon

    def fit(self, training_set: TrainingSet) -> None:
        """Do nothing, because the model has no parameters."""

    def refit(self, training_set: TrainingSet) -> None:
        """Do nothing, because the model has no parameters."""

    def predict(self, inputs: ForecastInputs, origins: IntArray) -> FloatArray:
        return np.repeat(inputs.last_observed[origins - 1, None], self._horizon, axis=1)

    def to_arrays(self) -> NamedArrays:
        return {}

    @classmethod
    def from_arrays(cls, config: ForecastConfig, arrays: NamedArrays) -> Self:
        return cls(config)


class SeasonalMeanModel(LastValueModel):
    """Averages the seasonal means of the two main seasonalities."""

    name: ClassVar[str] = "seasonal"

    def predict(self, inputs: ForecastInputs, origins: IntArray) -> FloatArray:
        rows = compute_lead_indices(origins, self._horizon)
        return (inputs.seasonal_means[0][rows] + inputs.seasonal_means[1][rows]) / np.float32(2)
