"""One LightGBM model for all nodes and leads. It corrects a linear forecast, as trees cannot extrapolate."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core import progress
from sojourn.core.artifacts import NamedArrays, encode_text
from sojourn.core.dependencies import load_lightgbm
from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.series_matrix import FloatArray
from sojourn.timeseries.forecast.features import WAVELET_SCALES, FeatureBuilder, FeatureRows, GraphContext
from sojourn.timeseries.forecast.inputs import ForecastConfig, ForecastInputs
from sojourn.timeseries.forecast.model import TrainingSet, deserialise_sparse_matrix, serialise_sparse_matrix

ROWS_PER_SECOND = 10_000
MAX_TRAINING_ROWS = 2_000_000
BACKTEST_ROW_FRACTION = 0.4  # Of the row budget, for the fit that is scored on held-out steps.
MAX_HOLDOUT_ROWS = 50_000
CELLS_PER_BATCH = 200_000
MAX_ROUNDS, EARLY_STOPPING_PATIENCE = 400, 40
RIDGE_PENALTY = 200.0
LIGHTGBM_PARAMETERS: dict[str, Any] = {
    "learning_rate": 0.06,
    "feature_fraction": 0.35,
    "max_bin": 63,
    "min_data_in_leaf": 50,
    "lambda_l2": 50.0,
    "bin_construct_sample_cnt": 50_000,
    "boost_from_average": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def compute_lead_buckets(leads: IntArray) -> IntArray:
    """Return the bucket of each lead. Leads 1, 2, 3, 4-5, 6-7, 8-11 and so on share a linear model."""
    return np.array(2 * np.log2(leads + 1), np.int64)


class BoostedModel:
    name: ClassVar[str] = "boosted"

    _graph_context: GraphContext
    _coefficients: FloatArray  # Lead buckets by linear features.
    _booster: Any

    def __init__(self, config: ForecastConfig) -> None:
        self._config, self._lightgbm = config, load_lightgbm()

    def fit(self, training_set: TrainingSet) -> None:
        self._train_booster(training_set, BACKTEST_ROW_FRACTION, MAX_ROUNDS)

    def refit(self, training_set: TrainingSet) -> None:
        self._train_booster(
            training_set, 1.0, min(round(1.25 * self._booster.current_iteration()), MAX_ROUNDS)
        )

    def predict(self, inputs: ForecastInputs, origins: IntArray) -> FloatArray:
        feature_builder = FeatureBuilder(inputs, self._graph_context)
        forecasts = np.empty((len(origins), self._config.horizon, len(self._config.nodes)), np.float32)
        for start in range(0, forecasts.size, CELLS_PER_BATCH):
            cell_indices = np.arange(start, min(start + CELLS_PER_BATCH, forecasts.size))
            origin_indices, leads, node_indices = np.unravel_index(cell_indices, forecasts.shape)
            rows = feature_builder.compute_features(origins[origin_indices], leads, node_indices)
            linear_forecasts = self._predict_linear(rows, leads)
            corrections = self._booster.predict(np.column_stack([rows.features, linear_forecasts]))
            forecasts[origin_indices, leads, node_indices] = rows.base_values + rows.scales * (
                linear_forecasts + corrections
            )
        return forecasts

    def to_arrays(self) -> NamedArrays:
        arrays: NamedArrays = {
            "trees": encode_text(self._booster.model_to_string()),
            "coefficients": self._coefficients,
        }
        for index, weights in enumerate(self._graph_context.neighbour_filters):
            arrays |= serialise_sparse_matrix(f"filter{index}", weights)
        return arrays | {
            "leading_series": self._graph_context.leading_series,
            "min_scale": np.array([self._graph_context.min_scale]),
        }

    @classmethod
    def from_arrays(cls, config: ForecastConfig, arrays: NamedArrays) -> Self:
        model = cls(config)
        filters = [
            deserialise_sparse_matrix(f"filter{index}", arrays) for index in range(len(WAVELET_SCALES))
        ]
        model._graph_context = GraphContext(filters, arrays["leading_series"], float(arrays["min_scale"][0]))
        model._coefficients = arrays["coefficients"]
        model._booster = model._lightgbm.Booster(model_str=arrays["trees"].tobytes().decode())
        return model

    def _train_booster(self, training_set: TrainingSet, row_fraction: float, round_count: int) -> None:
        self._graph_context = GraphContext.fit(training_set)
        feature_builder = FeatureBuilder(training_set.inputs, self._graph_context)
        max_rows = int(row_fraction * min(max(training_set.budget_s, 1) * ROWS_PER_SECOND, MAX_TRAINING_ROWS))
        training_dataset = self._build_dataset(
            training_set,
            feature_builder,
            training_set.sample_cells(training_set.first_origin, training_set.training_end, max_rows),
            None,
        )
        row_count = len(training_dataset.get_label())
        parameters = LIGHTGBM_PARAMETERS | {"seed": training_set.seed}
        parameters |= {"num_leaves": int(np.clip(np.sqrt(row_count) / 8, 4, 96))}
        parameters |= {"min_data_in_leaf": int(np.clip(row_count / 40, 3, 50))}
        if self._config.loss == "absolute":
            # Huber loss with a small delta approximates absolute loss and is much faster to fit.
            huber_delta = 0.3 * float(np.abs(training_dataset.get_label()).mean()) or 1.0
            parameters |= {"objective": "huber", "alpha": huber_delta, "metric": "l1", "learning_rate": 0.3}
            parameters["num_leaves"] *= 2  # The loss is robust to outliers, so trees can be larger.
        validation_sets, callbacks = [], []
        if training_set.training_end < training_set.observed_end:
            cells = training_set.sample_cells(
                training_set.training_end, training_set.observed_end, MAX_HOLDOUT_ROWS
            )
            validation_sets = [self._build_dataset(training_set, feature_builder, cells, training_dataset)]
            callbacks = [self._lightgbm.early_stopping(EARLY_STOPPING_PATIENCE, verbose=False)]
        with progress.track_step("Training boosted trees", round_count) as advance:

            def check_deadline(callback_env: Any) -> None:
                advance(1)
                if training_set.deadline.has_passed():
                    raise self._lightgbm.callback.EarlyStopException(callback_env.iteration, [])

            self._booster = self._lightgbm.train(
                parameters,
                training_dataset,
                round_count,
                valid_sets=validation_sets,
                callbacks=[*callbacks, check_deadline],
            )

    def _build_dataset(
        self,
        training_set: TrainingSet,
        feature_builder: FeatureBuilder,
        cells: tuple[IntArray, IntArray, IntArray],
        training_dataset: Any,
    ) -> Any:
        """Build a dataset of the linear model's residuals. Fit that model if `training_dataset` is None."""
        origins, leads, node_indices = cells
        rows = feature_builder.compute_features(origins, leads, node_indices)
        targets = training_set.inputs.observed_values[origins + leads, node_indices]
        target_changes = (targets - rows.base_values) / rows.scales
        weights = (rows.scales / rows.scales.mean()) ** (2 if self._config.loss == "squared" else 1)
        if training_dataset is None:
            self._coefficients = self._fit_coefficients(rows, leads, target_changes, weights)
        linear_forecasts = self._predict_linear(rows, leads)
        feature_matrix = np.column_stack([rows.features, linear_forecasts])
        return self._lightgbm.Dataset(
            feature_matrix, target_changes - linear_forecasts, weight=weights, reference=training_dataset
        )

    def _fit_coefficients(
        self, rows: FeatureRows, leads: IntArray, target_changes: FloatArray, weights: FloatArray
    ) -> FloatArray:
        buckets = compute_lead_buckets(leads)
        bucket_count = compute_lead_buckets(np.arange(self._config.horizon))[-1] + 1
        coefficients = np.zeros((bucket_count, rows.linear_feature_count), np.float32)
        for bucket in np.unique(buckets):
            in_bucket = buckets == bucket
            linear_features = rows.features[in_bucket, : rows.linear_feature_count].astype(float)
            targets = target_changes[in_bucket]
            # Later buckets inherit this fit if the series is too short to fit them.
            coefficients[bucket:] = _solve_ridge(linear_features, targets, weights[in_bucket])
            for _ in range(3 if self._config.loss == "absolute" else 0):  # IRLS approximates the median.
                errors = np.abs(targets - linear_features @ coefficients[bucket])
                coefficients[bucket:] = _solve_ridge(
                    linear_features, targets, weights[in_bucket] / (errors + 0.2 * errors.mean() + 1e-9)
                )
        return coefficients

    def _predict_linear(self, rows: FeatureRows, leads: IntArray) -> FloatArray:
        forecast: FloatArray = np.einsum(
            "ij,ij->i",
            rows.features[:, : rows.linear_feature_count],
            self._coefficients[compute_lead_buckets(leads)],
        )
        return forecast


def _solve_ridge(
    linear_features: NDArray[np.float64], targets: FloatArray, weights: FloatArray
) -> NDArray[np.float64]:
    weighted_features = linear_features.T * weights
    gram_matrix = weighted_features @ linear_features
    penalty = np.diag(gram_matrix) * min(RIDGE_PENALTY / len(linear_features), 0.1) + 1e-9
    return np.linalg.solve(gram_matrix + np.diag(penalty), weighted_features @ targets).astype(np.float64)
