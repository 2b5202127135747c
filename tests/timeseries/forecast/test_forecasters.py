import subprocess
import sys
from dataclasses import fields
from datetime import date, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from counts import HOUR, SHORT_BUDGET, START, build_series, compute_daily_rates, sample_daily_counts
from support import REAL_DATA_DIRECTORY, requires_real_data

import sojourn
from sojourn.core.dependencies import has_torch
from sojourn.timeseries.activity.series_matrix import build_series_matrix
from sojourn.timeseries.forecast.graph import build_graphs
from sojourn.timeseries.forecast.inputs import LOOKBACK_STEPS, ForecastInputs, build_forecast_inputs
from sojourn.timeseries.forecast.training import build_forecast_config

NETWORK_MODEL = pytest.param("stgwnn", marks=pytest.mark.skipif(not has_torch(), reason="PyTorch is absent"))
TRAINABLE_MODELS = ["boosted", NETWORK_MODEL]
MODELS = ["auto", "seasonal", "last", *TRAINABLE_MODELS]
NODE_NAMES = ["007", "1000", "1e3", "7"]
COUNTS = sample_daily_counts(24 * 28, level=6)
TRAINING_STEPS = 24 * 21


def build_series_prefix(step_count, counts=COUNTS):
    return build_series(counts[:step_count], node_names=NODE_NAMES)


@cache
def get_fitted_forecaster(model):
    return sojourn.fit_forecaster(build_series_prefix(TRAINING_STEPS), 3, model=model, budget=SHORT_BUDGET)


@pytest.mark.parametrize("model", MODELS)
def test_every_node_gets_every_step_with_an_interval(model):
    forecast = get_fitted_forecaster(model).predict(build_series_prefix(TRAINING_STEPS))
    assert forecast.columns == ["node", "time", "value", "low", "high"]
    assert forecast["node", "time"].rows() == [
        (node, START + HOUR * (TRAINING_STEPS + lead)) for node in NODE_NAMES for lead in range(3)
    ]
    assert forecast.select((pl.col("low") >= 0) & pl.col("value").is_between("low", "high")).to_series().all()


@pytest.mark.parametrize("model", MODELS)
def test_a_backtest_equals_live_forecasts_on_truncated_series(model):
    forecaster, counts_with_gap = get_fitted_forecaster(model), COUNTS.copy()
    counts_with_gap[TRAINING_STEPS + 20 : TRAINING_STEPS + 31, 1] = np.nan
    inputs = build_forecast_inputs(
        build_series_matrix(build_series_prefix(None, counts_with_gap)),
        forecaster.setup,
        None,
        first_step=TRAINING_STEPS,
    )
    offsets = np.array([0, 30, 100])
    backtest_forecasts = np.array(forecaster.forecast(inputs, LOOKBACK_STEPS + offsets))
    for index, offset in enumerate(offsets):
        live_forecast = forecaster.predict(build_series_prefix(TRAINING_STEPS + offset, counts_with_gap))[
            "value", "low", "high"
        ].to_numpy()
        np.testing.assert_allclose(live_forecast, backtest_forecasts[:, index].T.reshape(-1, 3), atol=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_a_loaded_forecaster_gives_the_same_forecasts(model, tmp_path):
    get_fitted_forecaster(model).save(tmp_path / "model")
    loaded = sojourn.load_forecaster(tmp_path / "model")
    assert loaded.predict(build_series_prefix(TRAINING_STEPS + 5)).equals(
        get_fitted_forecaster(model).predict(build_series_prefix(TRAINING_STEPS + 5))
    )
    assert str(loaded) == str(get_fitted_forecaster(model))


@pytest.mark.parametrize("model", TRAINABLE_MODELS)
def test_the_same_seed_gives_the_same_forecasts_in_any_row_order(model):
    reversed_forecaster = sojourn.fit_forecaster(
        build_series_prefix(TRAINING_STEPS).reverse(), 3, model=model, budget=SHORT_BUDGET
    )
    assert reversed_forecaster.predict(build_series_prefix(TRAINING_STEPS)).equals(
        get_fitted_forecaster(model).predict(build_series_prefix(TRAINING_STEPS))
    )


@pytest.mark.parametrize("model", ["auto", *TRAINABLE_MODELS])
def test_forecasts_are_near_optimal_and_intervals_are_calibrated(model):
    forecaster = get_fitted_forecaster(model)
    inputs = build_forecast_inputs(
        build_series_matrix(build_series_prefix(None)), forecaster.setup, None, first_step=TRAINING_STEPS
    )
    value, low, high = (array[:, 0] for array in forecaster.forecast(inputs, LOOKBACK_STEPS + np.arange(160)))
    targets = COUNTS[TRAINING_STEPS : TRAINING_STEPS + 160]
    rates = compute_daily_rates(TRAINING_STEPS + 160, 4, 6)[TRAINING_STEPS:]
    assert np.std(value - targets) < 1.15 * np.std(rates - targets)
    assert 0.84 < ((low <= targets) & (targets <= high)).mean() < 0.96
    assert (high - low)[rates > 10].mean() > 1.3 * (high - low)[rates < 3].mean()


def test_rows_after_the_cutoff_affect_no_earlier_input_or_graph():
    modified_counts = np.vstack([COUNTS[:100], 9 * COUNTS[100:]])
    matrices = [
        build_series_matrix(build_series_prefix(None, counts)) for counts in (COUNTS, modified_counts)
    ]
    config = build_forecast_config(matrices[0].take_first_steps(100), None, 3, "squared", "gap")
    input_pair = [build_forecast_inputs(matrix, config, None, training_end=100) for matrix in matrices]
    for name in (field.name for field in fields(ForecastInputs)):
        arrays = [
            np.hstack(inputs.seasonal_means) if name == "seasonal_means" else getattr(inputs, name)
            for inputs in input_pair
        ]
        np.testing.assert_array_equal(*(array[: LOOKBACK_STEPS + 100] for array in arrays))
    edges = pl.DataFrame({"source": "007", "target": ["7", "1e3"], "time": [START, START + 200 * HOUR]})
    graphs, notes = build_graphs(edges, matrices[0].take_first_steps(100))
    assert [graph.nnz for graph in graphs] == [1]
    assert notes == ["Edges: 1 rejected: dated after the series"]


@pytest.mark.parametrize("model", TRAINABLE_MODELS)
def test_a_leading_neighbour_improves_the_forecast(model):
    noise = np.random.default_rng(0).normal(size=(601, 3))
    series = build_series(np.hstack([noise[1:], noise[:-1]]), range(600))
    edges = pl.DataFrame(
        {"source": ["n0", "n1", "n2"] * 2, "target": ["n3", "n4", "n5"] * 2, "time": [0] * 3 + [9] * 3}
    )
    forecaster = sojourn.fit_forecaster(series, 1, edges=edges, model=model, budget=3 * SHORT_BUDGET)
    assert forecaster.backtest[model] < 0.85  # 1 without the neighbour, and 0.71 at best.


@pytest.mark.parametrize("model", TRAINABLE_MODELS)
def test_a_promotion_covariate_raises_the_forecast_of_its_node(model, tmp_path):
    days = [date(2024, 1, 1) + timedelta(day) for day in (2, 5, 11, 13, 17, 19, 24, 28)]
    counts = sample_daily_counts(24 * 28)
    promotions = pl.DataFrame({"date": days, "node": "7", "offer": "two for one"})
    for day in days:
        counts[24 * (day.day - 1) : 24 * day.day, 3] += 60
    series = build_series_prefix(None, counts)
    sojourn.fit_forecaster(series, 2, model=model, covariates=promotions, budget=2 * SHORT_BUDGET).save(
        tmp_path / "model"
    )
    forecaster = sojourn.load_forecaster(tmp_path / "model")
    uplift = (
        forecaster.predict(series)["value"] - forecaster.predict(series, covariates=promotions[:-1])["value"]
    )
    assert uplift[-2:].min() > 30
    assert uplift[:-2].abs().max() < 1e-3


def test_a_complete_covariate_must_cover_the_forecast():
    weather = build_series_prefix(100).filter(node="7").select("time", degrees="value")
    forecaster = sojourn.fit_forecaster(build_series_prefix(100), 2, model="last", covariates=weather)
    with pytest.raises(sojourn.InputError, match="'degrees' has no value for 2024-01-05 04:00"):
        forecaster.predict(build_series_prefix(100))


def test_auto_selects_and_reports_the_last_value_baseline_for_a_random_walk():
    random_walk = np.random.default_rng(0).normal(size=(15, 40)).cumsum(0)
    forecaster = sojourn.fit_forecaster(build_series(random_walk), 1)
    assert forecaster.weights["last"] >= 0.8
    assert forecaster.backtest["auto"] <= min(forecaster.backtest["last"], forecaster.backtest["seasonal"])
    assert "% last" in str(forecaster)
    assert forecaster.predict(build_series(random_walk))["value"].min() < 0


@pytest.mark.parametrize("model", TRAINABLE_MODELS)
def test_a_168_hour_horizon_handles_sparse_incomplete_and_constant_nodes(model):
    counts = np.column_stack(
        [sample_daily_counts(24 * 28, 2, level=0.1), np.zeros(24 * 28), sample_daily_counts(24 * 28, 1)]
    )
    counts[:300, 0] = counts[-5:, 1] = np.nan
    forecast = sojourn.fit_forecaster(build_series(counts), 168, model=model, budget=SHORT_BUDGET).predict(
        build_series(counts)
    )
    assert len(forecast) == 4 * 168
    assert forecast["value"].is_finite().all()
    assert forecast.filter(node="n2")["value"].mean() < 0.5
    assert np.corrcoef(forecast.filter(node="n3")["value"], compute_daily_rates(168, 1)[:, 0])[0, 1] > 0.95


@pytest.mark.skipif(not has_torch(), reason="PyTorch is absent")
def test_auto_fits_every_model_and_an_overrun_gives_a_forecast_with_a_note(monkeypatch):
    monkeypatch.setattr("sojourn.timeseries.forecast.training.GRACE_PERIOD_S", -1e6)
    forecaster = sojourn.fit_forecaster(build_series_prefix(TRAINING_STEPS), 3)
    assert set(forecaster.backtest) == {"auto", "boosted", "stgwnn", "seasonal", "last"}
    assert "Training was stopped" in forecaster.notes[-1]
    assert forecaster.predict(build_series_prefix(TRAINING_STEPS))["value"].is_finite().all()


def test_predict_accepts_unknown_nodes_pandas_and_explicit_times():
    forecaster, times = get_fitted_forecaster("boosted"), [START + HOUR * (TRAINING_STEPS + 5)]
    series = build_series_prefix(TRAINING_STEPS).with_columns(pl.col("node").replace("7", "new"))
    forecast = forecaster.predict(series.to_pandas(), times=times)
    assert forecast["node", "time"].rows() == [(node, times[0]) for node in NODE_NAMES[:3]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "`horizon` must be an integer"),
        ({"horizon": 99}, "requires 102 steps"),
        ({"model": "arima"}, "`model` must be one of .* not 'arima'"),
        ({"loss": "hinge"}, "`loss` must be one of .* not 'hinge'"),
        ({"budget": 5}, "timedelta"),
        ({"timezone": "Mars"}, "not a time zone"),
        ({"edges": {"source": ["a"], "target": ["b"]}}, "No row of `edges` connects"),
        ({"edges": {"source": ["7"], "target": ["007"], "weight": [-1]}}, "non-negative"),
        ({"covariates": {"time": [3], "x": [1]}}, "are step numbers"),
        ({"covariates": {"x": [1]}}, "must have a 'time' column"),
    ],
)
def test_invalid_options_raise_descriptive_errors(options, message):
    with pytest.raises(sojourn.SojournError, match=message):
        sojourn.fit_forecaster(build_series_prefix(100), **{"model": "last"} | options)


@pytest.mark.parametrize(
    "times", [[START], [START + HOUR * (TRAINING_STEPS + lead) for lead in range(4)], [5], "soon"]
)
def test_times_that_do_not_continue_the_series_are_rejected(times):
    with pytest.raises(sojourn.InputError, match="times"):
        get_fitted_forecaster("last").predict(build_series_prefix(TRAINING_STEPS), times=times)


def test_a_corrupt_file_is_rejected(tmp_path):
    path = tmp_path / "model"
    get_fitted_forecaster("boosted").save(path)
    for content in (path.read_bytes()[:-1] + b"?", b"node,time,value"):
        path.write_bytes(content)
        with pytest.raises(sojourn.InputError, match="damaged"):
            sojourn.load_forecaster(path)


def test_without_pytorch_auto_succeeds_and_stgwnn_names_the_dependency():
    script = """
import sys
sys.modules["torch"] = None
import sojourn
series = {"node": ["a"] * 60, "time": list(range(60)), "value": [step % 5 for step in range(60)]}
print(sojourn.fit_forecaster(series, 2))
sojourn.fit_forecaster(series, 2, model="stgwnn")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "stgwnn is skipped: PyTorch is not installed" in result.stdout
    assert "needs PyTorch" in result.stderr


@requires_real_data
def test_boosted_outperforms_the_baselines_on_weekly_chickenpox():
    series = pl.read_parquet(REAL_DATA_DIRECTORY / "series" / "chickenpox.parquet").filter(
        pl.col("time").dt.year() < 2014
    )
    summary = sojourn.evaluate_forecast(series, 1, models=["boosted"]).summary
    assert summary["rmse"][0] < 0.9 * summary["rmse"][1:].min()


def test_intervals_cover_high_volume_nodes_among_many_sparse_nodes():
    levels, step_count = np.r_[np.full(10, 1.5), np.full(290, 0.01)], 1200
    counts = np.random.default_rng(0).poisson(levels, (step_count, len(levels)))
    nodes = [f"{node:03}" for node in range(len(levels))]
    series = pl.DataFrame(
        {
            "node": nodes * step_count,
            "time": np.arange(step_count).repeat(len(levels)),
            "value": counts.ravel(),
        }
    )
    forecast = sojourn.fit_forecaster(series, 1, model="seasonal").predict(series).sort("node").head(10)
    future_counts = np.random.default_rng(1).poisson(1.5, (1000, 10))
    assert (
        (forecast["low"].to_numpy() <= future_counts) & (future_counts <= forecast["high"].to_numpy())
    ).mean() > 0.8
