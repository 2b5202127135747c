import numpy as np
import polars as pl
import pytest
from counts import HOUR, SHORT_BUDGET, START, build_series, sample_daily_counts

import sojourn
from sojourn.evaluation.forecast import compute_forecast_metrics


def test_metrics_match_hand_computed_values():
    actual, forecast = np.array([0, 2, 10, 8, 9.0]), np.array([6, 2, 7, 4, 3.0])
    assert compute_forecast_metrics(
        actual, forecast, forecast - 3, forecast + 3, np.full(5, 5.0)
    ) == pytest.approx(
        {
            "mae": 19 / 5,
            "rmse": (97 / 5) ** 0.5,
            "mape": 100 * (0.3 + 0.5 + 6 / 9) / 4,
            "coverage": 2 / 5,
            "accuracy": 2 / 5,
            "precision": 1 / 2,
            "recall": 1 / 3,
            "f1": 2 / 5,
        }
    )


def test_each_lead_is_scored_and_the_graph_excludes_the_test_period():
    graph_cutoffs = []
    linear_series = build_series(np.arange(100)[:, None])
    evaluation = sojourn.evaluate_forecast(linear_series, 3, models=["last"], edges=graph_cutoffs.append)
    assert evaluation.steps.filter(model="last")["step", "mae"].rows() == [(1, 1), (2, 2), (3, 3)]
    assert evaluation.summary["model"].to_list() == ["last", "seasonal"]
    assert graph_cutoffs == [START + 80 * HOUR]
    assert evaluation.differences.is_empty()


def test_multiple_seeds_give_standard_deviations_and_significance_tests():
    series = build_series(sample_daily_counts(24 * 14))
    differences = sojourn.evaluate_forecast(
        series, 3, models=["boosted"], seeds=range(3), budget=SHORT_BUDGET
    ).differences
    assert differences["sd"][0] > 0
    assert differences["p_value"][0] is None
    assert differences.filter(pl.col("difference") > 0, "significant", model="last").height == 1
