"""The protocol of forecasting models, and their training data."""

import time
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self

import numpy as np
from scipy import sparse

from sojourn.core.artifacts import NamedArrays
from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.series_matrix import FloatArray
from sojourn.timeseries.forecast.inputs import LOOKBACK_STEPS, ForecastConfig, ForecastInputs
from sojourn.timeseries.forecast.wavelets import SparseMatrix

WARM_UP_STEPS = 12
LONG_HORIZON_STEPS = 24


@dataclass
class Deadline:
    """Stops a budget overrun. Work is otherwise planned from the budget alone, so that it is reproducible."""

    expires_at: float = float("inf")
    is_exceeded: bool = False

    def has_passed(self) -> bool:
        self.is_exceeded = time.monotonic() > self.expires_at
        return self.is_exceeded


@dataclass(frozen=True)
class TrainingSet:
    """Rows before `training_end` are for training. Rows from there to `observed_end` are held out."""

    config: ForecastConfig
    inputs: ForecastInputs
    graphs: list[SparseMatrix]
    training_end: int
    observed_end: int
    budget_s: float  # For `fit` and `refit` together, on one core.
    seed: int
    deadline: Deadline = field(default_factory=Deadline)

    @property
    def first_origin(self) -> int:
        """The first origin with enough preceding rows for training."""
        return LOOKBACK_STEPS + min(WARM_UP_STEPS, max((self.training_end - LOOKBACK_STEPS) // 8, 1))

    @property
    def training_values(self) -> FloatArray:
        return self.inputs.observed_values[LOOKBACK_STEPS : self.training_end]

    def sample_holdout_origins(self, max_count: int) -> IntArray:
        """Sample held-out origins at random, because a fixed stride could select the same hour every day."""
        last_origin = max(
            self.observed_end - self.config.horizon, (self.training_end + self.observed_end) // 2
        )
        origins = np.arange(self.training_end, min(last_origin + 1, self.observed_end))
        sampled_origins = np.random.default_rng(0).permutation(origins[1:])[: max(max_count, 3) - 1]
        return np.sort(np.append(sampled_origins, self.training_end))

    def sample_cells(self, start: int, end: int, max_count: int) -> tuple[IntArray, IntArray, IntArray]:
        """Sample origins, leads and node indices whose targets are observed and in rows `start:end`."""
        shape = (end - start, self.config.horizon, len(self.config.nodes))
        cell_count = int(np.prod(shape))
        cell_indices = np.random.default_rng(self.seed).choice(
            cell_count, min(max_count, cell_count), replace=False, shuffle=False
        )
        origins, leads, node_indices = np.unravel_index(np.sort(cell_indices), shape)
        # Oversample the first leads, which differ most and would otherwise be rare.
        if self.config.horizon > LONG_HORIZON_STEPS:
            leads[::3] = leads[::3] ** 3 // self.config.horizon**2
        rows = start + origins + leads
        is_observed = (rows < end) & ~np.isnan(self.inputs.observed_values[rows, node_indices])
        return start + origins[is_observed], leads[is_observed], node_indices[is_observed]


class ForecastModel(Protocol):
    name: ClassVar[str]

    def fit(self, training_set: TrainingSet) -> None:
        """Train on the training rows. The held-out rows may be used for early stopping."""

    def refit(self, training_set: TrainingSet) -> None:
        """Train on all rows, including those that `fit` held out."""

    def predict(self, inputs: ForecastInputs, origins: IntArray) -> FloatArray:
        """Return forecasts as origins by leads by nodes."""

    def to_arrays(self) -> NamedArrays: ...

    @classmethod
    def from_arrays(cls, config: ForecastConfig, arrays: NamedArrays) -> Self: ...


def compute_mean_loss(errors: FloatArray, loss: str) -> float:
    """Return the mean squared or absolute error, ignoring NaN."""
    observed_errors = errors[~np.isnan(errors)].astype(float)
    return float(
        np.sum(observed_errors**2 if loss == "squared" else np.abs(observed_errors))
        / max(len(observed_errors), 1)
    )


def serialise_sparse_matrix(name: str, matrix: SparseMatrix) -> NamedArrays:
    return {f"{name}.{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}


def deserialise_sparse_matrix(name: str, arrays: NamedArrays) -> SparseMatrix:
    data, indices, indptr = (arrays[f"{name}.{part}"] for part in ("data", "indices", "indptr"))
    return sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1,) * 2)
