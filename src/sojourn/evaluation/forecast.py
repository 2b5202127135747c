"""Rolling-origin evaluation of forecasting models, each fitted once on the training steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from os import PathLike
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import stats

from sojourn.core import progress
from sojourn.core.durations import parse_duration
from sojourn.core.errors import InputError, TooLittleDataError
from sojourn.core.keywords import validate_keywords
from sojourn.evaluation.plots import plot_lines
from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.series_matrix import FloatArray, build_series_matrix
from sojourn.timeseries.forecast.covariates import build_covariate_table
from sojourn.timeseries.forecast.forecaster import Forecaster
from sojourn.timeseries.forecast.inputs import (
    LOOKBACK_STEPS,
    ForecastInputs,
    build_forecast_inputs,
    compute_lead_indices,
)
from sojourn.timeseries.forecast.registry import BASELINE_NAMES
from sojourn.timeseries.forecast.training import (
    DEFAULT_BUDGET,
    build_forecast_config,
    fit_on_matrix,
    validate_forecast_options,
    validate_horizon,
)

MAX_FORECAST_COUNT = 2_000_000  # Origins are sampled to stay within this limit.
MIN_RELATIVE_SURGE = 0.1  # Fraction of the node's rolling absolute mean.
MIN_COUNT_SURGE = 0.5
SIGNIFICANCE_LEVEL = 0.05


@validate_keywords
@dataclass(frozen=True)
class ForecastEvaluation:
    """Forecast metrics, averaged over the seeds."""

    summary: pl.DataFrame  # Metrics by model.
    steps: pl.DataFrame  # Metrics by model and step ahead.
    differences: pl.DataFrame  # Differences from the first model, with p-values. Empty with one seed.
    notes: list[str]

    def plot(self, path: str | PathLike[str]) -> None:
        """Plot the error metrics against the number of steps ahead.

        Args:
            path: Output file, with the suffix .png, .svg or .pdf.

        Raises:
            InputError: `path` has another suffix.
        """
        plot_lines(self.steps, path, x="step", ys=["mae", "rmse", "mape", "coverage"], title="By steps ahead")


@validate_keywords
def evaluate_forecast(
    series: Any,
    horizon: int = 6,
    *,
    models: Sequence[str] = ("auto",),
    edges: Any | Callable[[Any], Any] = None,
    test_share: float = 0.2,
    seeds: Sequence[int] = (0,),
    loss: str = "squared",
    covariates: Any = None,
    timezone: str | None = None,
    missing: str = "gap",
    budget: timedelta | str = DEFAULT_BUDGET,
    device: str | None = None,
) -> ForecastEvaluation:
    """Evaluate forecasting models and the baselines on the last steps of a series.

    Args:
        series: Table with the columns `node`, `time` and `value`.
        horizon: Number of steps to forecast from each origin.
        models: Names of the models. The baselines are always added.
        edges: Graph edges, or a function that takes the first test time and returns the edges before it.
        test_share: Fraction of the steps to hold out. At least `horizon` steps are held out.
        seeds: Random seeds. Each model is fitted once per seed; significance tests need two or more.
        loss: Training loss, as in `fit_forecaster`. Models are compared by RMSE for `squared`, else by MAE.
        covariates: Table of covariates, as in `fit_forecaster`.
        timezone: Time zone of the series, as in `fit_forecaster`.
        missing: Interpretation of missing rows, as in `fit_forecaster`.
        budget: Training time budget per model and seed.
        device: PyTorch device for neural models.

    Returns:
        Metrics by model and by step ahead, and the differences between models.

    Raises:
        InputError: An argument is invalid.
        TooLittleDataError: Fewer than `horizon + 3` steps remain for training.

    Example:
        >>> sojourn.evaluate_forecast(series, horizon=6, models=["boosted"]).summary
    """
    model_names = list(dict.fromkeys([*([models] if isinstance(models, str) else models), *BASELINE_NAMES]))
    for name in model_names:
        validate_forecast_options(name, loss)
    budget = parse_duration(budget, "budget")
    if not 0 < test_share < 1:
        raise InputError(f"`test_share` must be between 0 and 1, got {test_share}.", field="test_share")
    if not seeds:
        raise InputError(f"`seeds` must contain at least one seed, got {seeds!r}.", field="seeds")
    matrix = build_series_matrix(series, timezone=timezone, missing=missing)
    covariate_table = None if covariates is None else build_covariate_table(covariates, matrix.frequency)
    validate_horizon(matrix, horizon)
    step_count = len(matrix.times)
    training_step_count = step_count - max(round(test_share * step_count), horizon)
    if training_step_count < horizon + 3:
        raise TooLittleDataError(
            f"Only {max(training_step_count, 0):,} of {step_count:,} steps remain for training, but a "
            f"`horizon` of {horizon} requires {horizon + 3}. Use a longer series, or "
            "reduce `horizon` or `test_share`."
        )
    training_matrix, test_start = (
        matrix.take_first_steps(training_step_count),
        matrix.to_time_column(matrix.times)[training_step_count],
    )
    config = build_forecast_config(training_matrix, covariate_table, horizon, loss, missing)
    graph = edges(test_start) if callable(edges) else edges
    inputs = build_forecast_inputs(matrix, config, covariate_table, first_step=training_step_count)
    max_origin_count = max(MAX_FORECAST_COUNT // (horizon * len(matrix.nodes)), 1)
    origins = LOOKBACK_STEPS + np.sort(
        np.random.default_rng(0).permutation(step_count - training_step_count - horizon + 1)[
            :max_origin_count
        ]
    )
    notes = [
        f"Fitted on {training_step_count:,} steps and evaluated at {len(origins):,} origins "
        f"starting at {test_start}."
    ]
    surge_thresholds = _compute_surge_thresholds(
        inputs, origins, horizon, MIN_COUNT_SURGE * training_matrix.is_count_data
    )
    rows = []
    with progress.track_step("Scoring models", len(model_names) * len(seeds)) as advance:
        for name in model_names:
            for seed in seeds:
                forecaster = fit_on_matrix(
                    training_matrix,
                    config,
                    covariate_table,
                    graph,
                    model=name,
                    budget=budget,
                    seed=seed,
                    device=device,
                )
                notes += [repr(forecaster).splitlines()[0]] * (name == "auto") + forecaster.notes
                rows += [
                    {"model": name, "seed": seed} | row
                    for row in _score_forecaster(forecaster, inputs, origins, surge_thresholds)
                ]
                advance(1)
    runs = pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)
    overall_runs = runs.filter(pl.col("step").is_null()).drop("step")
    return ForecastEvaluation(
        overall_runs.drop("seed").group_by("model", maintain_order=True).mean(),
        runs.drop_nulls("step").drop("seed").group_by("model", "step", maintain_order=True).mean(),
        _compare_models(overall_runs, "rmse" if loss == "squared" else "mae"),
        list(dict.fromkeys(notes)),
    )


def _compute_surge_thresholds(
    inputs: ForecastInputs, origins: IntArray, horizon: int, min_margin: float
) -> FloatArray:
    """Compute the value above which a target is a surge: its seasonal mean plus a margin."""
    lead_indices = compute_lead_indices(origins, horizon)
    margins = np.maximum(
        inputs.seasonal_std[lead_indices],
        MIN_RELATIVE_SURGE * inputs.rolling_absolute_mean[origins - 1, None],
    )
    return np.asarray(inputs.seasonal_means[0][lead_indices] + margins.clip(min_margin))


def _score_forecaster(
    forecaster: Forecaster, inputs: ForecastInputs, origins: IntArray, surge_thresholds: FloatArray
) -> list[dict[str, Any]]:
    """Compute one row of metrics over all leads (`step` is None), then one row per lead."""
    horizon = forecaster.setup.horizon
    columns = np.array(
        [inputs.get_targets(origins, horizon), *forecaster.forecast(inputs, origins), surge_thresholds], float
    )
    columns_by_step = {None: columns} | {lead + 1: columns[:, :, lead] for lead in range(horizon)}
    return [
        {"step": step} | compute_forecast_metrics(*step_columns[:, ~np.isnan(step_columns[0])])
        for step, step_columns in columns_by_step.items()
    ]


def compute_forecast_metrics(*columns: NDArray[np.float64]) -> dict[str, float]:
    """Compute error, interval coverage and surge classification metrics.

    Args:
        *columns: Actual values, forecasts, lower bounds, upper bounds and surge thresholds, of equal length.

    Returns:
        Values by metric name. An undefined metric is NaN.
    """
    actual, forecast, low, high, surge_thresholds = columns
    errors, is_surge, is_predicted_surge = (
        np.abs(forecast - actual),
        actual > surge_thresholds,
        forecast > surge_thresholds,
    )

    def compute_ratio(terms: Any, denominator: Any) -> float:
        return float(np.sum(terms) / denominator) if denominator else math.nan

    return {
        "mae": compute_ratio(errors, len(actual)),
        "rmse": compute_ratio(errors**2, len(actual)) ** 0.5,
        "mape": 100
        * compute_ratio(errors[actual != 0] / np.abs(actual[actual != 0]), np.count_nonzero(actual)),
        "coverage": compute_ratio((low <= actual) & (actual <= high), len(actual)),
        "accuracy": compute_ratio(is_surge == is_predicted_surge, len(actual)),
        "precision": compute_ratio(is_surge & is_predicted_surge, is_predicted_surge.sum()),
        "recall": compute_ratio(is_surge & is_predicted_surge, is_surge.sum()),
        "f1": compute_ratio(2 * (is_surge & is_predicted_surge), is_surge.sum() + is_predicted_surge.sum()),
    }


def _compare_models(runs: pl.DataFrame, metric: str) -> pl.DataFrame:
    """Compare each model with the first by Welch's t-test over the seeds, with Holm's correction."""
    table = runs.group_by("model", maintain_order=True).agg(
        metric=pl.lit(metric), mean=pl.col(metric).mean(), sd=pl.col(metric).std()
    )
    seed_count, means, deviations = runs["seed"].n_unique(), table["mean"].to_numpy(), table["sd"].to_numpy()
    p_values = np.full(len(table), np.nan)
    if seed_count > 1:
        with np.errstate(all="ignore"):
            raw_p_values = stats.ttest_ind_from_stats(
                means[1:], deviations[1:], seed_count, means[0], deviations[0], seed_count, False
            )[1]
        order = np.argsort(raw_p_values)
        p_values[1 + order] = np.maximum.accumulate(
            raw_p_values[order] * np.arange(len(raw_p_values), 0, -1)
        ).clip(max=1)
    table = table.with_columns(
        difference=pl.Series(means - means[0]), p_value=pl.Series(p_values, nan_to_null=True)
    )
    return table.with_columns(significant=pl.col("p_value") < SIGNIFICANCE_LEVEL).filter(
        pl.lit(seed_count > 1)
    )
