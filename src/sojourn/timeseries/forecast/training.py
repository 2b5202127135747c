"""Forecaster training: fit on the early steps, score on the held-out steps, then refit on all steps."""

import time
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from sojourn.core.durations import parse_duration
from sojourn.core.errors import InputError, TooLittleDataError
from sojourn.core.keywords import validate_keywords
from sojourn.timeseries.activity.seasonality import estimate_period
from sojourn.timeseries.activity.series_matrix import SeriesMatrix, build_series_matrix
from sojourn.timeseries.forecast.covariates import CovariateEncoder, build_covariate_table
from sojourn.timeseries.forecast.ensemble import (
    MIN_STEPS_BY_MODEL,
    allocate_model_budgets,
    select_ensemble_weights,
)
from sojourn.timeseries.forecast.forecaster import Forecaster, combine_forecasts
from sojourn.timeseries.forecast.graph import build_graphs
from sojourn.timeseries.forecast.inputs import LOOKBACK_STEPS, ForecastConfig, build_forecast_inputs
from sojourn.timeseries.forecast.intervals import IntervalModel
from sojourn.timeseries.forecast.model import Deadline, TrainingSet, compute_mean_loss
from sojourn.timeseries.forecast.registry import BASELINE_NAMES, create_model, validate_model_name

DEFAULT_BUDGET = timedelta(minutes=2)
LOSSES = ("squared", "absolute")
MAX_HORIZON = 1000
MAX_NODES = 50_000
MAX_FORECAST_VALUES = 5_000_000  # Nodes times leads.
HOLDOUT_FRACTION = 0.15
MAX_HOLDOUT_CELLS = 200_000
TRAINING_BUDGET_FRACTION = 0.85  # The remainder is for the backtest.
MAX_OVERRUN_FACTOR, GRACE_PERIOD_S = 2.0, 20.0


@validate_keywords
def fit_forecaster(
    series: Any,
    horizon: int = 6,
    *,
    edges: Any = None,
    model: str = "auto",
    loss: str = "squared",
    covariates: Any = None,
    timezone: str | None = None,
    missing: str = "gap",
    budget: timedelta | str = DEFAULT_BUDGET,
    seed: int = 0,
    device: str | None = None,
) -> Forecaster:
    """Fit a forecaster for the next `horizon` steps of a series.

    Args:
        series: A table of `node`, `time` and `value`.
        horizon: The number of steps to forecast, from 1 to 1,000.
        edges: A table of `source`, `target` and optionally `weight` and `time`. By default, nodes are linked
            by the correlation of their changes.
        model: "boosted", "stgwnn", "seasonal", "last", or "auto" for an ensemble selected by a backtest.
        loss: "squared" or "absolute".
        covariates: A table of `time`, optionally `node`, and values that are known in advance.
        timezone: The local time zone of a series of instants.
        missing: Whether an absent row is a "gap" or a "zero".
        budget: The approximate training time on one core.
        seed: The random seed.
        device: The PyTorch device for "stgwnn", such as "cpu" or "cuda".

    Returns:
        The fitted forecaster, with its backtest scores and notes.

    Raises:
        InputError: An argument is invalid, or the series exceeds a size limit.
        TooLittleDataError: The series has too few steps for `horizon` or `model`.

    Example:
        >>> series = sojourn.events_of(sojourn.simulate_city()).activity(by="category")
        >>> forecast = sojourn.fit_forecaster(series, 6, model="seasonal").predict(series)
    """
    validate_forecast_options(model, loss)
    budget = parse_duration(budget, "budget")
    matrix = build_series_matrix(series, timezone=timezone, missing=missing)
    covariate_table = None if covariates is None else build_covariate_table(covariates, matrix.frequency)
    config = build_forecast_config(matrix, covariate_table, horizon, loss, missing)
    return fit_on_matrix(
        matrix, config, covariate_table, edges, model=model, budget=budget, seed=seed, device=device
    )


def validate_forecast_options(model: str, loss: str) -> None:
    validate_model_name(model)
    if loss not in LOSSES:
        raise InputError(f"`loss` must be one of {', '.join(LOSSES)}, not '{loss}'.", field="loss")


def validate_horizon(matrix: SeriesMatrix, horizon: int) -> None:
    if not isinstance(horizon, int | np.integer) or not 1 <= horizon <= MAX_HORIZON:
        raise InputError(
            f"`horizon` must be an integer from 1 to {MAX_HORIZON:,}, not {horizon!r}.", field="horizon"
        )
    step_count, node_count = len(matrix.observed_steps), len(matrix.nodes)
    if node_count > MAX_NODES or node_count * horizon > MAX_FORECAST_VALUES:
        raise InputError(
            f"{node_count:,} nodes with a `horizon` of {horizon:,} exceed the limit of {MAX_NODES:,} nodes "
            f"or {MAX_FORECAST_VALUES:,} forecast values. Use fewer nodes or a shorter `horizon`."
        )
    if step_count < horizon + 3:
        raise TooLittleDataError(
            f"A `horizon` of {horizon:,} requires {horizon + 3:,} steps, but the series has {step_count:,}."
        )


def build_forecast_config(
    matrix: SeriesMatrix, covariate_table: pl.DataFrame | None, horizon: int, loss: str, missing: str
) -> ForecastConfig:
    validate_horizon(matrix, horizon)
    covariate_encoder = CovariateEncoder.fit(covariate_table, matrix)
    is_non_negative = not (matrix.values < 0).any()
    return ForecastConfig(
        matrix.nodes,
        matrix.frequency,
        int(horizon),
        loss,
        missing,
        estimate_period(matrix),
        covariate_encoder,
        is_non_negative,
    )


def fit_on_matrix(
    matrix: SeriesMatrix,
    config: ForecastConfig,
    covariate_table: pl.DataFrame | None,
    edges: Any,
    *,
    model: str,
    budget: timedelta,
    seed: int,
    device: str | None,
) -> Forecaster:
    deadline = Deadline(time.monotonic() + MAX_OVERRUN_FACTOR * budget.total_seconds() + GRACE_PERIOD_S)
    step_count, holdout_start = len(matrix.times), _find_holdout_start(matrix, config.horizon)
    budgets_s, notes = _allocate_budget(
        model, len(matrix.observed_steps), TRAINING_BUDGET_FRACTION * budget.total_seconds()
    )
    has_trainable_model = bool(budgets_s.keys() - set(BASELINE_NAMES))
    graphs, edge_notes = build_graphs(edges, matrix) if has_trainable_model or edges is not None else ([], [])
    inputs = build_forecast_inputs(matrix, config, covariate_table, training_end=holdout_start)
    training_set = TrainingSet(
        config, inputs, graphs, LOOKBACK_STEPS + holdout_start, LOOKBACK_STEPS + step_count, 0, seed, deadline
    )
    origins = training_set.sample_holdout_origins(MAX_HOLDOUT_CELLS // (config.horizon * len(config.nodes)))
    models, forecasts = {name: create_model(name, config, device) for name in budgets_s}, {}
    for name, budget_s in budgets_s.items():
        models[name].fit(replace(training_set, budget_s=budget_s))
        forecasts[name] = combine_forecasts(config, [(1, models[name].predict(inputs, origins))])
    targets = inputs.get_targets(origins, config.horizon)
    errors = {name: forecast - targets for name, forecast in forecasts.items()}
    weights = select_ensemble_weights(errors, config.loss)
    ensemble_forecasts = combine_forecasts(
        config, [(weight, forecasts[name]) for name, weight in weights.items()]
    )
    intervals = IntervalModel.fit(inputs, origins, ensemble_forecasts)
    del inputs
    training_set = replace(
        training_set,
        inputs=build_forecast_inputs(matrix, config, covariate_table, training_end=step_count),
        training_end=training_set.observed_end,
    )
    for name in weights:
        if not deadline.has_passed():
            models[name].refit(replace(training_set, budget_s=budgets_s[name]))
    if deadline.is_exceeded:
        notes.append("Training was stopped at twice the `budget`, so the forecasts may not be reproducible.")
    exponent = 0.5 if config.loss == "squared" else 1
    scores = {
        name: compute_mean_loss(model_errors, config.loss) ** exponent
        for name, model_errors in (errors | {model: ensemble_forecasts - targets}).items()
    }
    selected_models = {name: models[name] for name in weights}
    return Forecaster(
        config,
        selected_models,
        weights,
        intervals,
        covariate_table,
        scores,
        [*matrix.notes, *edge_notes, *notes],
    )


def _allocate_budget(model: str, step_count: int, budget_s: float) -> tuple[dict[str, float], list[str]]:
    if model == "auto":
        return allocate_model_budgets(step_count, budget_s)
    if step_count < (min_step_count := MIN_STEPS_BY_MODEL.get(model.partition("-")[0], 0)):
        raise TooLittleDataError(
            f"The model '{model}' requires {min_step_count} steps, but the series has {step_count}."
        )
    return {model: budget_s}, []


def _find_holdout_start(matrix: SeriesMatrix, horizon: int) -> int:
    """Hold out enough observed steps to score every lead, but at most a third. Return the first index."""
    observed_steps = matrix.observed_steps
    holdout_count = min(
        max(round(HOLDOUT_FRACTION * len(observed_steps)), horizon + horizon // 4, 8),
        len(observed_steps) // 3,
    )
    return int(observed_steps[-max(holdout_count, 1)])
